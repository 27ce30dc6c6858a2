// The program's version, which result files record.
#pragma once

#define DRYEPOCH_VERSION "0.1.0"
