// The whole public interface.
#pragma once

#include "weightcast/agent.h"
#include "weightcast/bench.h"
#include "weightcast/cache.h"
#include "weightcast/doctor.h"
#include "weightcast/error.h"
#include "weightcast/first_rank.h"
#include "weightcast/group.h"
#include "weightcast/live.h"
#include "weightcast/options.h"
#include "weightcast/report.h"
#include "weightcast/spec.h"
#include "weightcast/status.h"
#include "weightcast/tensors.h"
#include "weightcast/text.h"
