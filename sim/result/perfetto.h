// A run as a timeline for ui.perfetto.dev, in Chrome's JSON trace format. Events are written as they happen, so memory
// does not grow with the run.
#pragma once

#include "base/files.h"
#include "engine/engine.h"

typedef struct Perfetto Perfetto;

Perfetto *perfetto_new(Arena *arena, const Job *job, Output *output);
Observer perfetto_observer(Perfetto *perfetto);
// Adds the steps and closes the document, for the caller to commit. Works too for a run that did not fit.
Status perfetto_finish(Perfetto *perfetto, const Outcome *outcome, Error *error);
