// How functions fail: they return a Status and describe the failure in the caller's Error.
#pragma once

// The values are the program's exit statuses.
typedef enum { STATUS_OK = 0, STATUS_FAILED = 1, STATUS_BAD_INPUT = 2, STATUS_DOES_NOT_FIT = 3 } Status;

typedef struct {
    char message[2048];
} Error;

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        Status try_status = (call);                                                                                    \
        if (try_status != STATUS_OK)                                                                                   \
            return try_status;                                                                                         \
    } while (0)

// Sets the message and evaluates to `status`. A macro, so that compilers and analysers see which status it is.
#define FAIL(error, status, ...) (error_set(error, __VA_ARGS__), (status))

void error_set(Error *error, const char *format, ...) PRINTF_LIKE(2);
void error_append(Error *error, const char *format, ...) PRINTF_LIKE(2);

// Puts "where: " before the message of a failed status, and returns the status.
Status error_locate(Error *error, Status status, const char *where);
