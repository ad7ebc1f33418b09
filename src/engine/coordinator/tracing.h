// What a Timeline shows of the messages that rank 0 gets. Both do nothing unless there is one.
#pragma once

#include "engine/coordinator/books.h"

namespace weightcast {

void trace_message(const Books& books, Rank rank, const Message& message);
void trace_start(const Books& books);

}  // namespace weightcast
