/* libcomm: collective communication over RDMA, shared memory and TCP. This is the C ABI; docs/api.md is its manual. */
#ifndef COMM_COMM_H
#define COMM_COMM_H

#include <stddef.h>
#include <stdint.h>

#define COMM_VERSION_MAJOR 0
#define COMM_VERSION_MINOR 1
#define COMM_VERSION_PATCH 0
#define COMM_VERSION (COMM_VERSION_MAJOR * 10000 + COMM_VERSION_MINOR * 100 + COMM_VERSION_PATCH)

#define COMM_API __attribute__((visibility("default")))

/* In C++ an enumeration without a fixed type cannot hold the wrong value that the library must be able to refuse. */
#ifdef __cplusplus
#define COMM_ENUM(name) enum name : int
extern "C" {
#else
#define COMM_ENUM(name) enum name
#endif

#define COMM_MAX_RANKS 65536
#define COMM_MAX_BYTES ((size_t)1 << 46) /* of one buffer */
#define COMM_MAX_GROUP_CALLS 4194304     /* in a group with those nested in it, which may be as many */

#define COMM_HOST (-1)           /* as a device: host memory, or a communicator that never calls CUDA */
#define COMM_CURRENT_DEVICE (-2) /* as a device: the one current at init, if the process already uses CUDA */
#define COMM_NO_COLOR (-1)       /* for comm_split: take no part */
#define COMM_ANY_SOURCE (-1)     /* for comm_recv_with: from whichever rank sends that tag */

/* Flags of comm_recv_with. */
#define COMM_RECV_SHORTER 1U  /* the message may be shorter than the buffer */
#define COMM_RECV_STANDING 2U /* it may wait for ever, as long as no thread waits for it */

typedef struct comm_communicator* comm_t;
typedef struct comm_request* comm_request_t;
typedef struct comm_persistent* comm_persistent_t;
typedef struct comm_cancellation* comm_cancellation_t;

typedef COMM_ENUM(comm_status) {
    COMM_OK = 0,
    COMM_ERR_ARGUMENT,   /* a bad argument or setting; the communicator stays usable */
    COMM_ERR_MISMATCH,   /* ranks made calls that differ */
    COMM_ERR_TIMEOUT,    /* no progress for COMM_TIMEOUT */
    COMM_ERR_PEER_LOST,  /* a rank died, left or cannot be reached */
    COMM_ERR_ABORTED,    /* a rank called comm_abort */
    COMM_ERR_SYSTEM,     /* the operating system or a network device failed */
    COMM_ERR_DEVICE,     /* CUDA failed */
    COMM_ERR_UNSUPPORTED /* this build or machine cannot do it */
} comm_status_t;

typedef COMM_ENUM(comm_dtype) {
    COMM_INT8 = 0,
    COMM_UINT8,
    COMM_INT16,
    COMM_UINT16,
    COMM_INT32,
    COMM_UINT32,
    COMM_INT64,
    COMM_UINT64,
    COMM_BOOL,
    COMM_FLOAT16,
    COMM_BFLOAT16,
    COMM_FLOAT32,
    COMM_FLOAT64,
    COMM_FLOAT8_E4M3,
    COMM_FLOAT8_E5M2,
    /* A real and an imaginary float32 or float64. They take COMM_SUM, COMM_PROD and COMM_AVG. */
    COMM_COMPLEX64,
    COMM_COMPLEX128,
    /* struct { T value; int32_t index; }, with its padding. They take COMM_MINLOC and COMM_MAXLOC. */
    COMM_INT16_INDEX,   /* 8 bytes, as MPI_SHORT_INT */
    COMM_INT32_INDEX,   /* 8 bytes, as MPI_2INT */
    COMM_INT64_INDEX,   /* 16 bytes, as MPI_LONG_INT */
    COMM_FLOAT32_INDEX, /* 8 bytes, as MPI_FLOAT_INT */
    COMM_FLOAT64_INDEX  /* 16 bytes, as MPI_DOUBLE_INT */
} comm_dtype_t;

typedef COMM_ENUM(comm_op) {
    COMM_SUM = 0,
    COMM_PROD,
    COMM_MIN,
    COMM_MAX,
    COMM_AVG,
    COMM_BAND,
    COMM_BOR,
    COMM_BXOR,
    /* On integers and COMM_BOOL: all but 0 is true, and the result is 0 or 1. */
    COMM_LAND,
    COMM_LOR,
    COMM_LXOR,
    /* The least or greatest value, with the lowest index that it has. */
    COMM_MINLOC,
    COMM_MAXLOC
} comm_op_t;

/* A reduction by the caller's function, which must be associative. Ranks must agree on all but the two pointers.
 *
 * `combine` sets inout[i] to in[i] op inout[i], for `count` elements. Unless the operation is commutative, `in` stands
 * for the ranks just below those of `inout`. Both are aligned for any type of that size, up to 64 bytes, and do not
 * overlap. It returns 0; anything else breaks the communicator, with COMM_ERR_ABORTED.
 * It runs on the caller's thread or on the communicator's progress thread, one call at a time for each communicator,
 * and must make no call on that communicator and wait for none: those fail with COMM_ERR_ARGUMENT. */
typedef struct comm_reduction {
    size_t element_bytes; /* 1 or more */
    int (*combine)(void* context, const void* in, void* inout, size_t count);
    void* context;
    int commutative;
} comm_reduction_t;

/* What a receive has matched. */
typedef struct comm_received {
    int source;
    size_t bytes;
} comm_received_t;

/* Start from COMM_CONFIG_INIT. Each text has the syntax of the variable named beside it (docs/settings.md);
 * NULL leaves the setting to that variable, or to the parent in comm_split, comm_shrink and comm_grow. */
typedef struct comm_config {
    size_t size;                     /* sizeof(comm_config_t), so that the structure can grow */
    int device;                      /* a CUDA ordinal, COMM_HOST or COMM_CURRENT_DEVICE */
    const char* transports;          /* COMM_TRANSPORTS */
    const char* timeout;             /* COMM_TIMEOUT */
    const char* socket_ifname;       /* COMM_SOCKET_IFNAME */
    const char* socket_streams;      /* COMM_SOCKET_STREAMS */
    const char* port_range;          /* COMM_PORT_RANGE */
    const char* ib_hca;              /* COMM_IB_HCA */
    const char* ib_gid_index;        /* COMM_IB_GID_INDEX */
    const char* ib_tc;               /* COMM_IB_TC */
    const char* ib_sl;               /* COMM_IB_SL */
    const char* ib_pkey;             /* COMM_IB_PKEY */
    const char* ib_timeout;          /* COMM_IB_TIMEOUT */
    const char* ib_relaxed_ordering; /* COMM_IB_RELAXED_ORDERING */
    const char* root;                /* COMM_ROOT */
    const char* job_id;              /* COMM_JOB_ID */
    const char* host_id;             /* COMM_HOST_ID */
    const char* reproducible;        /* COMM_REPRODUCIBLE */
    const char* algorithm;           /* COMM_ALGORITHM */
    const char* debug;               /* COMM_DEBUG */
    const char* trace;               /* COMM_TRACE */
    const char* device_tiers;        /* COMM_DEVICE_TIERS */
    const char* ib_retry_count;      /* COMM_IB_RETRY_COUNT */
    const char* ib_qps_per_rail;     /* COMM_IB_QPS_PER_RAIL */
    const char* ib_register;         /* COMM_IB_REGISTER */
    const char* ib_address_range;    /* COMM_IB_ADDRESS_RANGE */
    const char* gpudirect_level;     /* COMM_GPUDIRECT_LEVEL */
    const char* name;                /* COMM_NAME */
    const char* shm_single_copy;     /* COMM_SHM_SINGLE_COPY */
    const char* hold_streams;        /* COMM_HOLD_STREAMS */
    const char* job_file;            /* COMM_JOB_FILE */
} comm_config_t;

/* clang-format off */
#define COMM_CONFIG_INIT \
    {sizeof(comm_config_t), COMM_CURRENT_DEVICE, \
     0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

/* How ranks first meet. `allgather` places every rank's `bytes` from `mine` in `all`, in rank order, and should give
 * up with COMM_ERR_TIMEOUT after `timeout` seconds (negative: never). It is called only during init. */
typedef struct comm_bootstrap {
    int rank;
    int size;
    comm_status_t (*allgather)(void* context, const void* mine, void* all, size_t bytes, double timeout);
    void* context;
} comm_bootstrap_t;

typedef struct comm_unique_id {
    char bytes[128];
} comm_unique_id_t;

/* What has crossed the links to one peer. */
typedef struct comm_counters {
    size_t size;                  /* set by the caller to sizeof(comm_counters_t) */
    uint64_t bytes_sent;          /* of callers' data */
    uint64_t bytes_received;      /* of callers' data */
    uint64_t bytes_copied;        /* of callers' data, into or out of frames on this rank */
    uint64_t messages_sent;       /* frames, writes or system calls that carried anything */
    uint64_t nanoseconds_stalled; /* asleep waiting for this peer */
} comm_counters_t;

typedef void (*comm_callback_t)(void* context, comm_status_t status);
typedef void (*comm_wait_hook_t)(void* context);

/* Making and ending communicators. Every rank calls the inits, split, shrink, grow and destroy. */

COMM_API comm_status_t comm_init(comm_t* comm, const comm_config_t* config);
COMM_API comm_status_t comm_init_custom(comm_t* comm, const comm_bootstrap_t* bootstrap, const comm_config_t* config);
COMM_API comm_status_t comm_get_unique_id(comm_unique_id_t* id);
/* The same, listening where `config` allows. */
COMM_API comm_status_t comm_get_unique_id_with(comm_unique_id_t* id, const comm_config_t* config);
COMM_API comm_status_t comm_init_rank(comm_t* comm, int size, const comm_unique_id_t* id, int rank,
                                      const comm_config_t* config);
/* The same, but comm_cancel, from any thread and before or during it, makes it fail soon with COMM_ERR_ABORTED. */
COMM_API comm_status_t comm_init_rank_cancellable(comm_t* comm, int size, const comm_unique_id_t* id, int rank,
                                                  const comm_config_t* config, comm_cancellation_t cancellation);
COMM_API comm_status_t comm_cancellation_create(comm_cancellation_t* cancellation);
/* It lasts, and has no effect on the communicator of an init that has returned. */
COMM_API comm_status_t comm_cancel(comm_cancellation_t cancellation);
/* Once the inits and joins that were given it have returned. */
COMM_API comm_status_t comm_cancellation_free(comm_cancellation_t cancellation);
COMM_API comm_status_t comm_split(comm_t comm, int color, int key, comm_t* part, const comm_config_t* config);
COMM_API comm_status_t comm_shrink(comm_t comm, comm_t* survivors, const comm_config_t* config);
/* Makes a communicator of all ranks but the `count` in `excluded`, which do not call it and are not waited for.
 * It works whether or not `comm` is broken, and does not break it. */
COMM_API comm_status_t comm_shrink_excluding(comm_t comm, const int* excluded, int count, comm_t* survivors,
                                             const comm_config_t* config);
/* Makes a communicator of the ranks of `comm`, in their order, and then of `newcomers` processes that call comm_join.
 * It waits for that many; 0 takes those who wait now, if any. `comm` stays usable, also after a wait in vain.
 * Either all live ranks get `grown` or none does. If a rank dies at the last moment, they get it broken.
 * The timeout of `config` bounds the wait, and is also that of `grown`. */
COMM_API comm_status_t comm_grow(comm_t comm, int newcomers, comm_t* grown, const comm_config_t* config);
/* Asks to enter the job that keeps COMM_JOB_FILE, and waits until its comm_grow takes this process in. */
COMM_API comm_status_t comm_join(comm_t* comm, const comm_config_t* config);
COMM_API comm_status_t comm_join_cancellable(comm_t* comm, const comm_config_t* config,
                                             comm_cancellation_t cancellation);
/* Breaks the communicator on every rank and frees its blocked calls. It must still be destroyed. */
COMM_API comm_status_t comm_abort(comm_t comm);
/* Breaks it on this rank alone: the others finish the calls that this rank has made, and fail in any that needs more
 * of it. With calls in flight it is comm_abort. No thread may destroy the communicator before it has returned. */
COMM_API comm_status_t comm_revoke(comm_t comm);
/* Replaces COMM_TIMEOUT on this rank, from the next call or progress on. 0 goes back to that setting. */
COMM_API comm_status_t comm_set_timeout(comm_t comm, double seconds);
/* Waits and reports as comm_destroy does, but keeps the communicator, so that another thread can abort the wait.
 * No thread may make calls on it meanwhile. */
COMM_API comm_status_t comm_flush(comm_t comm);
/* Finishes the calls in flight, then frees the communicator, whatever it returns. */
COMM_API comm_status_t comm_destroy(comm_t comm);

/* Collectives. `stream` is a CUDA stream, or NULL. Counts and offsets are in elements. */

COMM_API comm_status_t comm_barrier(comm_t comm);
COMM_API comm_status_t comm_allreduce(const void* send, void* recv, size_t count, comm_dtype_t dtype, comm_op_t op,
                                      comm_t comm, void* stream);
COMM_API comm_status_t comm_reduce(const void* send, void* recv, size_t count, comm_dtype_t dtype, comm_op_t op,
                                   int root, comm_t comm, void* stream);
COMM_API comm_status_t comm_reduce_scatter(const void* send, void* recv, size_t recvcount, comm_dtype_t dtype,
                                           comm_op_t op, comm_t comm, void* stream);
COMM_API comm_status_t comm_broadcast(const void* send, void* recv, size_t count, comm_dtype_t dtype, int root,
                                      comm_t comm, void* stream);
COMM_API comm_status_t comm_gather(const void* send, void* recv, size_t sendcount, comm_dtype_t dtype, int root,
                                   comm_t comm, void* stream);
COMM_API comm_status_t comm_scatter(const void* send, void* recv, size_t recvcount, comm_dtype_t dtype, int root,
                                    comm_t comm, void* stream);
COMM_API comm_status_t comm_allgather(const void* send, void* recv, size_t sendcount, comm_dtype_t dtype, comm_t comm,
                                      void* stream);
COMM_API comm_status_t comm_alltoall(const void* send, void* recv, size_t per_peer, comm_dtype_t dtype, comm_t comm,
                                     void* stream);

/* Rank r gets the reduction of ranks 0 to r, or in the exclusive scan of ranks 0 to r - 1. There rank 0's `recv` is
 * left as it is, and may be NULL. Both may be in place, and neither takes COMM_AVG. */
COMM_API comm_status_t comm_scan(const void* send, void* recv, size_t count, comm_dtype_t dtype, comm_op_t op,
                                 comm_t comm, void* stream);
COMM_API comm_status_t comm_exscan(const void* send, void* recv, size_t count, comm_dtype_t dtype, comm_op_t op,
                                   comm_t comm, void* stream);

/* Uneven collectives. Each array has one entry per rank and is read before the call returns, even in a group.
 * NULL for offsets means that the blocks are packed in rank order. */

COMM_API comm_status_t comm_allgatherv(const void* send, void* recv, const size_t* recvcounts,
                                       const size_t* recvoffsets, comm_dtype_t dtype, comm_t comm, void* stream);
COMM_API comm_status_t comm_reduce_scatterv(const void* send, const size_t* sendcounts, const size_t* sendoffsets,
                                            void* recv, comm_dtype_t dtype, comm_op_t op, comm_t comm, void* stream);
COMM_API comm_status_t comm_alltoallv(const void* send, const size_t* sendcounts, const size_t* sendoffsets, void* recv,
                                      const size_t* recvcounts, const size_t* recvoffsets, comm_dtype_t dtype,
                                      comm_t comm, void* stream);
/* Only the root's arrays and its buffer of all the blocks are used; other ranks may pass NULL for them. It is in place
 * if the root's other buffer is its own block of that one. */
COMM_API comm_status_t comm_gatherv(const void* send, size_t sendcount, void* recv, const size_t* recvcounts,
                                    const size_t* recvoffsets, comm_dtype_t dtype, int root, comm_t comm, void* stream);
COMM_API comm_status_t comm_scatterv(const void* send, const size_t* sendcounts, const size_t* sendoffsets, void* recv,
                                     size_t recvcount, comm_dtype_t dtype, int root, comm_t comm, void* stream);

/* Reductions by the caller's function, on host memory. `reduction` is read before the call returns, even in a group,
 * and its context must last until the call is done. */

COMM_API comm_status_t comm_allreduce_custom(const void* send, void* recv, size_t count,
                                             const comm_reduction_t* reduction, comm_t comm, void* stream);
COMM_API comm_status_t comm_reduce_custom(const void* send, void* recv, size_t count, const comm_reduction_t* reduction,
                                          int root, comm_t comm, void* stream);
COMM_API comm_status_t comm_reduce_scatter_custom(const void* send, void* recv, size_t recvcount,
                                                  const comm_reduction_t* reduction, comm_t comm, void* stream);
COMM_API comm_status_t comm_reduce_scatterv_custom(const void* send, const size_t* sendcounts,
                                                   const size_t* sendoffsets, void* recv,
                                                   const comm_reduction_t* reduction, comm_t comm, void* stream);
COMM_API comm_status_t comm_scan_custom(const void* send, void* recv, size_t count, const comm_reduction_t* reduction,
                                        comm_t comm, void* stream);
COMM_API comm_status_t comm_exscan_custom(const void* send, void* recv, size_t count, const comm_reduction_t* reduction,
                                          comm_t comm, void* stream);

/* Collectives that run on a copy of their input, and match the plain call on other ranks. In a weighted sum this rank
 * first multiplies its input by `weight`, one element of `dtype`. A weight that CUDA knows is read in the stream's
 * order, and any other before the call returns. */

COMM_API comm_status_t comm_allreduce_weighted(const void* send, void* recv, size_t count, comm_dtype_t dtype,
                                               const void* weight, comm_t comm, void* stream);
COMM_API comm_status_t comm_reduce_weighted(const void* send, void* recv, size_t count, comm_dtype_t dtype,
                                            const void* weight, int root, comm_t comm, void* stream);
COMM_API comm_status_t comm_reduce_scatter_weighted(const void* send, void* recv, size_t recvcount, comm_dtype_t dtype,
                                                    const void* weight, comm_t comm, void* stream);
COMM_API comm_status_t comm_alltoall_in_place(void* buffer, size_t per_peer, comm_dtype_t dtype, comm_t comm,
                                              void* stream);

/* Messages between two ranks, ordered per pair and tag, and independent of collectives. */

COMM_API comm_status_t comm_send(const void* buffer, size_t count, comm_dtype_t dtype, int peer, int tag, comm_t comm,
                                 void* stream);
COMM_API comm_status_t comm_recv(void* buffer, size_t count, comm_dtype_t dtype, int peer, int tag, comm_t comm,
                                 void* stream);
/* As comm_recv into host memory, but `source` may be COMM_ANY_SOURCE, and `flags` is 0 or a sum of COMM_RECV_*. A
 * message goes to the earliest receive that it matches. `received`, unless NULL, is filled in before the call or its
 * request is done, and must last as long as the buffer.
 *
 * A standing receive that no message has matched neither times out nor counts towards a deadlock, nor fails because its
 * source has destroyed the communicator, except while a thread waits for it: in a blocking call, comm_wait, or
 * comm_wait_for with a time above 0, once or in a loop. Its timeout counts from the start of that wait. comm_test and
 * callbacks do not wait. comm_destroy and comm_flush cancel it: its request ends with COMM_ERR_ABORTED, and nothing
 * else fails. */
COMM_API comm_status_t comm_recv_with(void* buffer, size_t count, comm_dtype_t dtype, int source, int tag,
                                      unsigned flags, comm_received_t* received, comm_t comm, void* stream);

/* Groups and requests. Calls between start and end begin together at the outermost end, which waits for them if
 * `request` is NULL. A request lives until comm_request_free, which may come before it is done. */

COMM_API comm_status_t comm_group_start(void);
COMM_API comm_status_t comm_group_end(comm_request_t* request);
/* As comm_group_end with a request, but this thread first runs the calls itself, until they are done or have stood
 * still for `patience` seconds. It saves a thread hop for a caller that will wait, but not without limit.
 * If it refuses its arguments, the group stays open. */
COMM_API comm_status_t comm_group_end_here(comm_request_t* request, double patience);
COMM_API comm_status_t comm_test(comm_request_t request, int* done);
COMM_API comm_status_t comm_wait(comm_request_t request);
/* Running out of time is no error: `done` is 0 and the request goes on. */
COMM_API comm_status_t comm_wait_for(comm_request_t request, double seconds, int* done);
/* Runs `callback` once the request is done: on a thread of the library, or here if it is done already.
 * In it, comm_last_error() describes a failure. */
COMM_API comm_status_t comm_request_on_done(comm_request_t request, comm_callback_t callback, void* context);
COMM_API comm_status_t comm_request_free(comm_request_t request);
/* For a caller that must keep something else moving, such as MPI. A thread that waits in a blocking call on `comm`, its
 * split or its destroy runs `hook` once it has spun in vain for some microseconds: between yields, and then about every
 * millisecond. A call that needs no such wait never does, and nor do the library's threads or a wait for a request.
 * `hook` must make no call on `comm`. NULL removes it, and parts do not inherit it. Set it while no call is in flight.
 */
COMM_API comm_status_t comm_set_wait_hook(comm_t comm, comm_wait_hook_t hook, void* context);

/* Persistent calls: checked and planned once, started many times. They match plain calls on other ranks. */

/* Ends the innermost group, and records its calls without making them. It involves no other rank. If one of them was
 * refused it records nothing. If `persistent` is NULL, the group stays open. */
COMM_API comm_status_t comm_group_end_persistent(comm_persistent_t* persistent);
/* Acts as comm_group_start, the recorded calls on what their buffers hold now, and comm_group_end(request). */
COMM_API comm_status_t comm_start(comm_persistent_t persistent, comm_request_t* request);
/* Starts in flight go on. It may come before or after comm_destroy. */
COMM_API comm_status_t comm_persistent_free(comm_persistent_t persistent);

/* Memory that peers and network cards reach without a copy. It belongs to the process, not to a communicator. */

COMM_API comm_status_t comm_mem_alloc(size_t bytes, int device, void** pointer);
COMM_API comm_status_t comm_mem_free(void* pointer);
COMM_API comm_status_t comm_mem_register(void* pointer, size_t bytes);
COMM_API comm_status_t comm_mem_deregister(void* pointer);

/* Queries, from any thread. Given a bad argument, those that return their answer return -1 or NULL. */

/* COMM_OK, or what broke the communicator. */
COMM_API comm_status_t comm_async_error(comm_t comm);
COMM_API comm_status_t comm_get_counters(comm_t comm, int peer, comm_counters_t* counters);
COMM_API int comm_get_rank(comm_t comm);
COMM_API int comm_get_size(comm_t comm);
/* The rank that `rank` had in the communicator that this one was split, shrunk or grown from; -1 for a newcomer. */
COMM_API int comm_get_parent_rank(comm_t comm, int rank);
/* Of a communicator made by comm_shrink: how many of its parent's collectives every survivor completed. */
COMM_API int64_t comm_get_parent_completed(comm_t comm);
COMM_API const char* comm_get_host(comm_t comm, int rank);
/* "shm", "rdma", "tcp", a plug-in's name or "self"; before the pair's first use, the one that it will try first. */
COMM_API const char* comm_get_transport(comm_t comm, int peer);
/* The algorithm of the latest collective that this rank began. */
COMM_API const char* comm_get_algorithm(comm_t comm);
/* The ordinal of the communicator's GPU, or COMM_HOST if it has none. */
COMM_API int comm_get_device(comm_t comm);
/* The memory of that GPU through which the communicator passes data, in bytes. */
COMM_API int64_t comm_get_device_bytes(comm_t comm);
/* What COMM_CURRENT_DEVICE stands for on this thread. */
COMM_API int comm_get_current_device(void);
/* The way that this rank's GPU buffers take to and from `peer` (docs/gpu.md): "ipc", "gpudirect", "staged", "self", or
 * "none" without a device. Then why it is no better one, or "": valid until this thread asks for another reason. */
COMM_API const char* comm_get_device_tier(comm_t comm, int peer);
COMM_API const char* comm_get_device_tier_reason(comm_t comm, int peer);
/* COMM_OK if this process could use that tier with the GPU of that ordinal; otherwise comm_last_error() says why not.
 */
COMM_API comm_status_t comm_probe_device_tier(int device, const char* tier, const comm_config_t* config);
COMM_API int comm_get_version(void);
/* This thread's last failure, as one sentence. */
COMM_API const char* comm_last_error(void);
COMM_API const char* comm_status_string(comm_status_t status);

#ifdef __cplusplus
}
#endif

#endif
