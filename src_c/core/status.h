/* What a C function returns. The bindings turn anything but TRF_OK into an exception. */
#ifndef TRF_STATUS_H
#define TRF_STATUS_H

typedef enum {
    TRF_OK = 0,
    TRF_NO_MEMORY,
    TRF_INVALID,   /* The input breaks the function's contract. */
    TRF_TOO_LARGE, /* A count would pass what its index type holds. */
    TRF_NO_THREAD, /* The system refused to start a thread. */
} trf_status;

/* Pass a failure on to the caller. */
#define TRF_TRY(call)                            \
    do {                                         \
        trf_status failure_ = (call);            \
        if (failure_ != TRF_OK) return failure_; \
    } while (0)

#endif
