#include "net/local_socket.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace weightcast {
namespace {

// One byte, with room for a descriptor beside it.
struct DescriptorMessage : Pinned {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

}  // namespace

bool is_this_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

Fd connect_locally(const std::string& name) {
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit{.tv_usec = 25'000};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  if (!connect_to_local_name(socket.get(), name) || !is_this_user(socket.get())) socket.reset();
  return socket;
}

void send_descriptor(const Channel& channel, const Fd& descriptor) {
  DescriptorMessage message;
  if (const int number = descriptor.get(); descriptor) {
    cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
    *rights = {
        .cmsg_len = CMSG_LEN(sizeof number), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &number, sizeof number);
  } else {
    message.header.msg_controllen = 0;
  }
  if (::sendmsg(channel.fd(), &message.header, MSG_NOSIGNAL) != 1)
    fail(ErrorCode::network, system_reason(errno), "");
}

Fd receive_descriptor(const Channel& channel, const WaitLimits& wait) {
  DescriptorMessage message;
  ssize_t got = 0;
  while ((got = ::recvmsg(channel.fd(), &message.header, MSG_CMSG_CLOEXEC)) < 0 &&
         (errno == EAGAIN || errno == EINTR))
    wait.check();
  if (got != 1) fail(ErrorCode::network, "the connection was closed", "");
  if ((message.header.msg_flags & MSG_CTRUNC) != 0)
    fail_system(ErrorCode::internal, EMFILE, "receive shared memory", "");
  const cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
  int number = -1;
  if (rights != nullptr) std::memcpy(&number, CMSG_DATA(rights), sizeof number);
  return Fd(number);
}

}  // namespace weightcast
