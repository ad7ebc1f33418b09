// What a member on a real host starts with, whether of a group or of live weights.
#pragma once

#include "dataplane/host_context.h"
#include "engine/inbox.h"

namespace weightcast {

// Its log goes to the inbox.
Context context_for(EventLoop& loop, Inbox& inbox, const Membership& membership,
                    GroupOptions options);
// Fills in the contact, but for its port. Throws Failure (usage).
void find_addresses(Context& context);
void mark_management(Contact& contact, std::string_view ip);
// Throws Failure (network).
std::unique_ptr<Acceptor> open_port(const HostContext& context);

}  // namespace weightcast
