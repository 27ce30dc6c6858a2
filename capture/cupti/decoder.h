// Turns CUPTI's buffers into one trace file. One thread at a time may use a decoder.
#pragma once

#include "cupti/binding.h"

typedef struct Decoder Decoder;

// NULL, with errno set, if the file cannot be made. `cupti` is NULL for a file that will hold only an error.
Decoder *decoder_new(const Cupti *cupti, const char *path, uint64_t base_ns);
void decoder_add_buffer(Decoder *decoder, uint8_t *buffer, size_t size);
void decoder_add_dropped(Decoder *decoder, size_t count);

// These two free the decoder. `problem` is NULL or goes into the file. Returns 0 or an errno.
int decoder_finish(Decoder *decoder, const char *problem);
void decoder_discard(Decoder *decoder);
