#include "engine/events.h"

static bool earlier(const Event *a, const Event *b) {
    return a->time_ns != b->time_ns ? a->time_ns < b->time_ns : a->order < b->order;
}

static void put(EventQueue *queue, int32_t index, Event event) {
    queue->heap.items[index] = event;
    event.timer->slot = index + 1;
}

// Moves the hole at `index` to where `event` belongs, and fills it.
static void settle(EventQueue *queue, int32_t index, Event event) {
    const Event *heap = queue->heap.items;
    for (; index > 0 && earlier(&event, &heap[(index - 1) / 2]); index = (index - 1) / 2)
        put(queue, index, heap[(index - 1) / 2]);
    for (int32_t child = 2 * index + 1; child < queue->heap.count; child = 2 * index + 1) {
        child += child + 1 < queue->heap.count && earlier(&heap[child + 1], &heap[child]);
        if (!earlier(&heap[child], &event))
            break;
        put(queue, index, heap[child]);
        index = child;
    }
    put(queue, index, event);
}

void events_set(EventQueue *queue, Timer *timer, int64_t time_ns) {
    Event event = {time_ns, (uint64_t)timer->kind << 60U | queue->sequence++, timer};
    if (!timer->slot) {
        VEC_PUSH(queue->arena, queue->heap, event);
        timer->slot = queue->heap.count;
        queue->ambient_count += timer_is_ambient(timer);
    }
    settle(queue, timer->slot - 1, event);
}

void events_cancel(EventQueue *queue, Timer *timer) {
    if (!timer->slot)
        return;
    int32_t index = timer->slot - 1;
    Event last = queue->heap.items[--queue->heap.count];
    if (index < queue->heap.count)
        settle(queue, index, last);
    timer->slot = 0;
    queue->ambient_count -= timer_is_ambient(timer);
}

Timer *events_take_due(EventQueue *queue, int64_t now_ns) {
    if (queue->heap.count == 0 || queue->heap.items[0].time_ns > now_ns)
        return NULL;
    Timer *timer = queue->heap.items[0].timer;
    events_cancel(queue, timer);
    return timer;
}
