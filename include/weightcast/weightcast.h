// The whole public interface.
#pragma once

#include "weightcast/error.h"
#include "weightcast/group.h"
#include "weightcast/options.h"
#include "weightcast/report.h"
#include "weightcast/status.h"
#include "weightcast/text.h"
