#pragma once

#include "base/scheduler.h"
#include "engine/pubsub/version_writer.h"

namespace weightcast {

// Gives the writer every file of a folder, or one file. A safetensors file becomes its header and
// its tensors, so that each keeps its memory from step to step, wherever it moves in the files.
// Blocks, and calls `check` now and then. Throws Failure, also if the checkpoint is unfinished or
// changes meanwhile.
void read_checkpoint(const std::string& path, VersionWriter& writer, const Task& check,
                     const Warn& warn);

}  // namespace weightcast
