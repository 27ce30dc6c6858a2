// Memory policies in C, for tests of the engine alone.
#pragma once

#include "engine/dice.h"
#include "engine/engine.h"

MemoryPolicy dropper_lru(void);
// Drops a third of the candidates at every hook.
MemoryPolicy dropper_random(Dice *dice);
