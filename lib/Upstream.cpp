//===- Upstream.cpp - Gives the precompiled header a target ---------------===//

#include "Upstream.h"
