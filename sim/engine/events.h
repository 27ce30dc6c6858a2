// The event queue: timers in order of (time, kind, sequence). A timer lives in what it belongs to, and can be moved.
#pragma once

#include "base/vec.h"

// In order of priority at one instant.
typedef enum { TIMER_WORK, TIMER_EXCHANGE, TIMER_SPELL, TIMER_DEGRADATION, TIMER_PAUSE } TimerKind;

typedef struct {
    TimerKind kind;
    int32_t slot; // its place in the heap plus 1; 0 when not set
    void *owner;
} Timer;

typedef struct {
    int64_t time_ns;
    uint64_t order;
    Timer *timer;
} Event;

typedef struct {
    Arena *arena;
    VEC(Event) heap;
    uint64_t sequence;
    int32_t ambient_count;
} EventQueue;

// Disturbances go on for ever, so they are no sign that the job is alive.
static inline bool timer_is_ambient(const Timer *timer) {
    return timer->kind == TIMER_SPELL || timer->kind == TIMER_DEGRADATION;
}

static inline bool events_has_activity(const EventQueue *queue) {
    return queue->heap.count > queue->ambient_count;
}

// Sets or moves the timer.
void events_set(EventQueue *queue, Timer *timer, int64_t time_ns);
void events_cancel(EventQueue *queue, Timer *timer);
// Takes out the first timer if it is due by `now_ns`; otherwise NULL.
Timer *events_take_due(EventQueue *queue, int64_t now_ns);
