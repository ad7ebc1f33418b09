#pragma once

#include "origin/exports.h"
#include "origin/origin.h"

namespace weightcast {

// A file or a folder on this machine: a shared file system's, or an agent's. With `exports`,
// nothing outside them is listed or read.
std::shared_ptr<Origin> make_folder_origin(const std::string& path,
                                           std::shared_ptr<const Exports> exports = nullptr);
// For pins whose versions are not those of the files.
std::unique_ptr<OriginReader> open_unversioned_folder(std::string path);

}  // namespace weightcast
