/* What the blocking collectives compute. The reference is the MPI's own non-blocking form of each, which is passed on
 * at these lengths. Whole buffers are compared, so a write to a gap shows. */
#include <complex.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "program.h"

enum { room = 4096, each = 8 };

static _Alignas(64) int inputs[room], outputs[room], results[room];
/* In the middle, for displacements and extents that are negative. */
static int* const in = inputs + room / 2;
static int* const out = outputs + room / 2;

static void fill_with_ints(void) {
    for (int i = 0; i < room; ++i) inputs[i] = rank * room + i, outputs[i] = -inputs[i];
}
static void (*fill)(void) = fill_with_ints;

#define COMPARE(blocking, reference, ...)                     \
    do {                                                      \
        MPI_Request request;                                  \
        fill();                                               \
        blocking(__VA_ARGS__, WORLD);                         \
        memcpy(results, outputs, sizeof outputs);             \
        fill();                                               \
        reference(__VA_ARGS__, WORLD, &request);              \
        await(&request);                                      \
        EXPECT(memcmp(results, outputs, defined_bytes) == 0); \
    } while (0)
static size_t defined_bytes = sizeof outputs;

/* Ways to describe `each` ints. */
struct Layout {
    int count;
    MPI_Datatype type;
};
enum { layouts = 8 };

static struct Layout layout(int which) {
    const int reversed[] = {3, 2, 1, 0}, later = 3;
    MPI_Datatype type, part;
    int ints = 4;
    switch (which % layouts) {
    case 0: return (struct Layout){each, MPI_INT};
    case 1: MPI_Type_contiguous(4, MPI_INT, &type); break;
    case 2: MPI_Type_vector(2, 2, 3, MPI_INT, &type); break;
    case 3: MPI_Type_create_indexed_block(4, 1, reversed, MPI_INT, &type); break; /* no gap, but out of order */
    case 4: MPI_Type_create_indexed_block(1, 4, &later, MPI_INT, &type); break;
    case 5: MPI_Type_create_resized(MPI_INT, 0, 8, &type), ints = 1; break;
    case 6: /* one element is contiguous, but two are not */
        MPI_Type_contiguous(ints = each, MPI_INT, &part);
        MPI_Type_create_resized(part, 0, 40, &type);
        MPI_Type_free(&part);
        break;
    default:
        MPI_Type_create_indexed_block(4, 1, reversed, MPI_INT, &part);
        MPI_Type_contiguous(1, part, &type);
        MPI_Type_free(&part);
    }
    MPI_Type_commit(&type);
    return (struct Layout){each / ints, type};
}

/* Types are made anew each time, so their handles come to mean other layouts. */
static void with_layouts(void (*check)(struct Layout, struct Layout, int root)) {
    for (int round = 0; round < 2 * layouts; ++round) {
        sprintf(situation, "round %d", round);
        struct Layout send = layout(round + rank), recv = layout(round / 2 + 3 * rank);
        check(send, recv, round % ranks);
        if (send.type != MPI_INT) MPI_Type_free(&send.type);
        if (recv.type != MPI_INT) MPI_Type_free(&recv.type);
    }
}

#define IGNORED -1, MPI_DATATYPE_NULL

static void move(struct Layout s, struct Layout r, int root) {
    COMPARE(MPI_Bcast, MPI_Ibcast, out, r.count, r.type, root);
    COMPARE(MPI_Allgather, MPI_Iallgather, in, s.count, s.type, out, r.count, r.type);
    COMPARE(MPI_Allgather, MPI_Iallgather, MPI_IN_PLACE, IGNORED, out, r.count, r.type);
    COMPARE(MPI_Alltoall, MPI_Ialltoall, in, s.count, s.type, out, r.count, r.type);
    COMPARE(MPI_Alltoall, MPI_Ialltoall, MPI_IN_PLACE, 0, MPI_INT, out, each, MPI_INT);
    if (rank == root) {
        COMPARE(MPI_Gather, MPI_Igather, in, s.count, s.type, out, r.count, r.type, root);
        COMPARE(MPI_Gather, MPI_Igather, MPI_IN_PLACE, IGNORED, out, r.count, r.type, root);
        COMPARE(MPI_Scatter, MPI_Iscatter, in, s.count, s.type, out, r.count, r.type, root);
        COMPARE(MPI_Scatter, MPI_Iscatter, out, s.count, s.type, MPI_IN_PLACE, 0, MPI_INT, root);
    } else {
        for (int i = 0; i < 2; ++i) COMPARE(MPI_Gather, MPI_Igather, in, s.count, s.type, NULL, IGNORED, root);
        for (int i = 0; i < 2; ++i) COMPARE(MPI_Scatter, MPI_Iscatter, NULL, IGNORED, out, r.count, r.type, root);
    }
    COMPARE(MPI_Bcast, MPI_Ibcast, NULL, 0, r.type, root);
}

void moves(void) { with_layouts(move); }

static void move_unevenly(struct Layout s, struct Layout r, int root) {
    int sent[MOST_RANKS], received[MOST_RANKS], from[MOST_RANKS], to[MOST_RANKS], pair_sent[MOST_RANKS],
        pair_received[MOST_RANKS], bytes[MOST_RANKS], pairs[MOST_RANKS];
    MPI_Datatype send_types[MOST_RANKS], recv_types[MOST_RANKS];
    for (int peer = 0; peer < ranks; ++peer) {
        const int blocks = (peer + root) % 3, between = (peer + rank + root) % 3;
        sent[peer] = blocks * s.count, received[peer] = blocks * r.count;
        pair_sent[peer] = between * s.count, pair_received[peer] = between * r.count;
        from[peer] = (peer - 1) * 3 * s.count, to[peer] = (1 - peer) * 3 * r.count;
        bytes[peer] = (peer - 1) * 256;
        send_types[peer] = s.type, recv_types[peer] = peer % 2 ? MPI_INT : r.type;
        pairs[peer] = between * (peer % 2 ? each : r.count);
    }
    COMPARE(MPI_Allgatherv, MPI_Iallgatherv, in, sent[rank], s.type, out, received, to, r.type);
    COMPARE(MPI_Allgatherv, MPI_Iallgatherv, MPI_IN_PLACE, 0, MPI_INT, out, received, to, r.type);
    COMPARE(MPI_Alltoallv, MPI_Ialltoallv, in, pair_sent, from, s.type, out, pair_received, to, r.type);
    COMPARE(MPI_Alltoallw, MPI_Ialltoallw, in, pair_sent, bytes, send_types, out, pairs, bytes, recv_types);
    if (rank == root) {
        COMPARE(MPI_Gatherv, MPI_Igatherv, in, sent[rank], s.type, out, received, to, r.type, root);
        COMPARE(MPI_Gatherv, MPI_Igatherv, MPI_IN_PLACE, 0, MPI_INT, out, received, to, r.type, root);
        COMPARE(MPI_Scatterv, MPI_Iscatterv, in, sent, from, s.type, out, received[rank], r.type, root);
        COMPARE(MPI_Scatterv, MPI_Iscatterv, out, sent, from, s.type, MPI_IN_PLACE, 0, MPI_INT, root);
    } else {
        for (int i = 0; i < 2; ++i)
            COMPARE(MPI_Gatherv, MPI_Igatherv, in, sent[rank], s.type, NULL, NULL, NULL, MPI_DATATYPE_NULL, root);
        for (int i = 0; i < 2; ++i)
            COMPARE(MPI_Scatterv, MPI_Iscatterv, NULL, NULL, NULL, MPI_DATATYPE_NULL, out, received[rank], r.type,
                    root);
    }
}

void uneven_moves(void) {
    with_layouts(move_unevenly);

    int ones[MOST_RANKS], even[MOST_RANKS], odd[MOST_RANKS], both[2 * MOST_RANKS];
    for (int peer = 0; peer < ranks; ++peer) ones[peer] = 1, odd[peer] = 1 + (even[peer] = 2 * peer);
    for (int peer = 0; peer < ranks; ++peer) both[even[peer]] = 10 * rank + peer;
    MPI_Alltoallv(both, ones, even, MPI_INT, both + 1, ones, even, MPI_INT, WORLD);
    for (int peer = 0; peer < ranks; ++peer) EXPECT(both[odd[peer]] == 10 * peer + rank);
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, MPI_DATATYPE_NULL, both, ones, odd, MPI_INT, WORLD);
    for (int peer = 0; peer < ranks; ++peer) EXPECT(both[odd[peer]] == both[even[peer]]);
}

void absolute_addresses(void) {
    static double far;
    int near = rank;
    far = rank + 0.5;
    const int ones[] = {1, 1};
    const MPI_Datatype fields[] = {MPI_INT, MPI_DOUBLE};
    MPI_Aint addresses[2];
    MPI_Datatype type;
    MPI_Get_address(&near, addresses);
    MPI_Get_address(&far, addresses + 1);
    MPI_Type_create_struct(2, ones, addresses, fields, &type);
    MPI_Type_commit(&type);
    MPI_Bcast(MPI_BOTTOM, 1, type, 1, WORLD);
    EXPECT(near == 1 && far == 1.5);
    MPI_Type_free(&type);
}

static void compare_reductions(MPI_Datatype type, MPI_Op op, int root) {
    int counts[MOST_RANKS];
    for (int peer = 0; peer < ranks; ++peer) counts[peer] = peer == root ? 0 : 2;
    COMPARE(MPI_Allreduce, MPI_Iallreduce, in, out, 5, type, op);
    COMPARE(MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, out, 1, type, op);
    COMPARE(MPI_Reduce, MPI_Ireduce, in, rank == root ? out : NULL, 5, type, op, root);
    COMPARE(MPI_Reduce, MPI_Ireduce, rank == root ? MPI_IN_PLACE : in, out, 5, type, op, root);
    COMPARE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, out, 2, type, op);
    COMPARE(MPI_Reduce_scatter, MPI_Ireduce_scatter, in, out, counts, type, op);

    MPI_Aint lower_bound, extent;
    MPI_Type_get_extent(type, &lower_bound, &extent);
    defined_bytes = sizeof outputs / 2 + 2 * (size_t)extent;
    COMPARE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, MPI_IN_PLACE, out, 2, type, op);

    /* Of a lone operand, MPI keeps the value and libcomm only its truth. */
    const int first_alike = op == MPI_LAND || op == MPI_LOR || op == MPI_LXOR;
    defined_bytes = rank < first_alike ? 0 : sizeof outputs;
    COMPARE(MPI_Scan, MPI_Iscan, in, out, 5, type, op);
    COMPARE(MPI_Scan, MPI_Iscan, MPI_IN_PLACE, out, 5, type, op);
    defined_bytes = rank <= first_alike ? 0 : sizeof outputs;
    COMPARE(MPI_Exscan, MPI_Iexscan, in, out, 5, type, op);
    defined_bytes = sizeof outputs;
}

/* Small numbers, with zeros and ties. The padding is alike on all ranks, since MPIs differ in whether they copy it. */
#define FILLER(name, Type, assignment)                 \
    static void name(void) {                           \
        memset(inputs, 0, sizeof inputs);              \
        for (int i = 0; i < 2 * MOST_RANKS; ++i) {     \
            Type* const x = (Type*)in + i;             \
            const int v = (i * (rank + 2) + rank) % 4; \
            assignment;                                \
        }                                              \
        memcpy(outputs, inputs, sizeof inputs);        \
    }
#define PAIR(Value, Index) \
    struct {               \
        Value value;       \
        Index index;       \
    }
typedef PAIR(short, int) ShortInt;
typedef PAIR(int, int) IntInt;
typedef PAIR(long, int) LongInt;
typedef PAIR(float, int) FloatInt;
typedef PAIR(double, int) DoubleInt;
typedef PAIR(double, double) DoubleDouble;
FILLER(int8s, int8_t, *x = (int8_t)(v - 1))
FILLER(uint16s, uint16_t, *x = (uint16_t)(v * 9))
FILLER(ints, int, *x = v - 1)
FILLER(longs, long, *x = v - 1)
FILLER(floats, float, *x = (float)v - 1.5F)
FILLER(doubles, double, *x = v - 1.5)
FILLER(complexes, double complex, *x = v + 1 + (rank + 7) * I)
FILLER(bools, bool, *x = v % 2)
FILLER(logicals, int, *x = v % 2)
FILLER(short_ints, ShortInt, (x->value = (short)v, x->index = 9 - rank))
FILLER(int_ints, IntInt, (x->value = v, x->index = 9 - rank))
FILLER(long_ints, LongInt, (x->value = v, x->index = 9 - rank))
FILLER(float_ints, FloatInt, (x->value = (float)v, x->index = 9 - rank))
FILLER(double_ints, DoubleInt, (x->value = v, x->index = 9 - rank))
FILLER(double_pairs, DoubleDouble, (x->value = v, x->index = 9 - rank))

void predefined_reductions(void) {
    const MPI_Op ops[] = {MPI_MIN,  MPI_MAX,  MPI_SUM, MPI_PROD, MPI_BAND,   MPI_BOR,
                          MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_MINLOC, MPI_MAXLOC};
    const struct {
        MPI_Datatype type;
        void (*fill)(void);
        int first_op, end_op;
    } types[] = {
        {MPI_INT8_T, int8s, 0, 10},
        {MPI_UNSIGNED_SHORT, uint16s, 0, 10},
        {MPI_INT, ints, 0, 10},
        {MPI_UNSIGNED, ints, 2, 10},
        {MPI_LONG_LONG, longs, 0, 10},
        {MPI_INTEGER, ints, 0, 7},
        {MPI_FLOAT, floats, 0, 4},
        {MPI_DOUBLE_PRECISION, doubles, 0, 4},
        {MPI_C_DOUBLE_COMPLEX, complexes, 2, 4},
        {MPI_BYTE, int8s, 4, 7},
        {MPI_C_BOOL, bools, 7, 10},
        {MPI_LOGICAL, logicals, 7, 10},
        {MPI_SHORT_INT, short_ints, 10, 12},
        {MPI_2INT, int_ints, 10, 12},
        {MPI_LONG_INT, long_ints, 10, 12},
        {MPI_FLOAT_INT, float_ints, 10, 12},
        {MPI_DOUBLE_INT, double_ints, 10, 12},
        {MPI_2DOUBLE_PRECISION, double_pairs, 10, 12},
    };
    for (int t = 0; t < LENGTH(types); ++t) {
        fill = types[t].fill;
        for (int op = types[t].first_op; op < types[t].end_op; ++op) {
            sprintf(situation, "type %d, operation %d", t, op);
            compare_reductions(types[t].type, ops[op], op % ranks);
        }
    }
    fill = fill_with_ints;

    /* Where MPI_DOUBLE_INT has padding, this has a member. */
    struct {
        double value;
        int index, own;
    } best = {-rank, rank, rank};
    MPI_Allreduce(MPI_IN_PLACE, &best, 1, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
    EXPECT(best.value == 1 - ranks && best.index == ranks - 1 && best.own == rank);

    long double wide = 1 + 0x1p-60L;
    MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    EXPECT(wide == ranks + ranks * 0x1p-60L);

    /* Each part is one run of bytes, but they have gaps between them. */
    struct {
        long double value;
        int index;
    } parts[MOST_RANKS + 1];
    int ones[MOST_RANKS];
    for (int in_place = 0; in_place < 2; ++in_place) {
        for (int peer = 0; peer < ranks; ++peer)
            parts[peer].value = 10 * peer + rank, parts[peer].index = rank, ones[peer] = 1;
        const int own = in_place ? 0 : MOST_RANKS;
        MPI_Reduce_scatter(in_place ? MPI_IN_PLACE : parts, parts + own, ones, MPI_LONG_DOUBLE_INT, MPI_MAXLOC, WORLD);
        EXPECT(parts[own].value == 10 * rank + ranks - 1 && parts[own].index == ranks - 1);
    }

    unsigned most = rank == 1 ? 1U << 31 : 1;
    MPI_Allreduce(MPI_IN_PLACE, &most, 1, MPI_UNSIGNED, MPI_MAX, WORLD);
    EXPECT(most == 1U << 31);
}

/* Composes the maps x -> ax + b, which is not commutative. An element's a and b are `step` ints apart. */
static int step;
static void compose(void* first, void* second, int* count, MPI_Datatype* type) {
    (void)type;
    const unsigned* f = first;
    unsigned* g = second;
    for (int i = 0; i < *count; ++i, f += step + 1, g += step + 1) {
        g[step] += g[0] * f[step];
        g[0] *= f[0];
    }
}

void users_reductions(void) {
    MPI_Op op;
    MPI_Op_create(compose, 0, &op);
    for (int round = 0; round < 3; ++round) {
        MPI_Datatype type;
        sprintf(situation, "round %d", round);
        step = round == 2 ? 1 + rank % 2 : 1 + round;
        step == 1 ? MPI_Type_contiguous(2, MPI_UNSIGNED, &type) : MPI_Type_vector(2, 1, step, MPI_UNSIGNED, &type);
        MPI_Type_commit(&type);
        compare_reductions(type, op, 1);
        MPI_Type_free(&type);
    }
    MPI_Op_free(&op);
}

/* Ranks may mix the two forms of a function. */
void large_counts(void) {
#if MPI_VERSION >= 4
    MPI_Count wide_counts[MOST_RANKS];
    MPI_Aint wide_places[MOST_RANKS];
    int counts[MOST_RANKS], places[MOST_RANKS], all[2 * MOST_RANKS], mine[] = {rank, rank};
    MPI_Datatype two;
    MPI_Type_contiguous_c(2, MPI_INT, &two);
    MPI_Type_commit(&two);
    for (int peer = 0; peer < ranks; ++peer)
        wide_counts[peer] = counts[peer] = 1, wide_places[peer] = places[peer] = peer;
    rank % 2 ? MPI_Allgatherv(mine, 1, two, all, counts, places, two, WORLD)
             : MPI_Allgatherv_c(mine, 1, two, all, wide_counts, wide_places, two, WORLD);
    for (int i = 0; i < 2 * ranks; ++i) EXPECT(all[i] == i / 2);
    MPI_Allreduce_c(mine, all, 2, MPI_INT, MPI_MAX, WORLD);
    EXPECT(all[1] == ranks - 1);
    MPI_Type_free(&two);
#endif
}

/* Rank 0 has one element that must be packed, and the others have contiguous ones. */
void over_two_gibibytes(void) {
    const int half = (1 << 27) + 3, halves[] = {half, 0};
    long* const values = calloc(2 * (size_t)half, sizeof(long));
    MPI_Datatype swapped;
    MPI_Type_create_indexed_block(2, half, halves, MPI_LONG, &swapped);
    MPI_Type_commit(&swapped);
    for (int root = 0; root < 2; ++root) {
        for (long i = 0; rank == root && i < 2L * half; ++i) values[i] = i + root;
        rank == 0 ? MPI_Bcast(values, 1, swapped, root, WORLD) : MPI_Bcast(values, 2 * half, MPI_LONG, root, WORLD);
        const int shift = (rank == 0) != (root == 0) ? half : 0;
        for (long i = 0; i < 2L * half; ++i) EXPECT(values[i] == (i < shift ? i + shift : i - shift) + root);
    }
#if MPI_VERSION >= 4
    const MPI_Count bytes = 2L * half * (MPI_Count)sizeof(long);
    memset(values, 1 << rank, (size_t)bytes);
    MPI_Allreduce_c(MPI_IN_PLACE, values, bytes, MPI_UINT8_T, MPI_BOR, WORLD);
    EXPECT(((uint8_t*)values)[bytes - 1] == (1 << ranks) - 1);
#endif
    MPI_Type_free(&swapped);
    free(values);
}
