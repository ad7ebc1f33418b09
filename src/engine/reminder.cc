#include "engine/reminder.h"

#include <algorithm>

#include "base/strings.h"
#include "coordinator/membership_server.h"
#include "launch/this_machine.h"

namespace weightcast {
namespace {

constexpr Seconds kFirstReminder{10};
constexpr Seconds kLongestBetweenReminders{120};

}  // namespace

Reminder::Reminder(const HostContext& context, std::function<MembershipServer*()> membership,
                   std::function<std::string()> trouble)
    : context_(context),
      membership_(std::move(membership)),
      trouble_(std::move(trouble)),
      timer_(context.loop),
      scope_(context.loop) {
  // A short limit still leaves time to act on the message.
  remind(std::min(kFirstReminder, std::max(context.options.join_timeout / 4, Seconds(3))));
}

void Reminder::remind(Seconds pause) {
  timer_.after(pause, [this, pause] {
    const Seconds left = context_.options.join_timeout - (Clock::now() - began_);
    if (left < Seconds(1)) return;
    const std::string time_left = fmt::format("for up to {:.0f} s more", left.count());
    if (membership_() != nullptr) {
      remind_of_members(time_left);
    } else if (const std::string trouble = trouble_(); !trouble.empty()) {
      context_.log(LogLevel::warning, fmt::format("waiting to join, {}: {}", time_left, trouble));
    }
    remind(std::min(2 * pause, kLongestBetweenReminders));
  });
}

void Reminder::remind_of_members(const std::string& time_left) {
  const Membership& membership = context_.membership;
  const std::string waiting = "waiting for " + list_some(membership_()->missing()) + " to join";
  const Frame frame = make_frame(0, msg::Warning{waiting});
  for (Rank rank = 1; rank < membership.size; ++rank) membership_()->send(rank, frame);

  std::string text =
      fmt::format("{} at port {}, {}", waiting, context_.self.contact.port, time_left);
  if (!membership.launched.empty() && !membership.local) {
    text +=
        "; either the login or the copying of the program is slow, or they cannot connect back to "
        "this machine, as behind a jump host; in that case run the command on one of the hosts";
  }
  context_.log(LogLevel::warning, text);
  if (!std::exchange(checked_address_, true) && !membership.coordinator_variable.empty())
    check_own_address();
}

// Some releases of torchrun put the host of their rendezvous in MASTER_ADDR.
void Reminder::check_own_address() {
  context_.loop.run_blocking([this, name = context_.membership.coordinator,
                              post = scope_.poster()] {
    try {
      if (split_off_this_machine({name}).own_name) return;
    } catch (const std::exception&) {
      return;
    }
    post([this, name] {
      const Membership& membership = context_.membership;
      context_.log(LogLevel::warning,
                   fmt::format("the others look for rank 0 at {}, from {}, and that is no address "
                               "of its host; pass --coordinator {} to every member",
                               name, membership.coordinator_variable, membership.host));
    });
  });
}

}  // namespace weightcast
