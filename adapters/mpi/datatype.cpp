#include "datatype.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <string_view>

namespace comm::mpi {
namespace {

// The groups of predefined types for which the standard defines the same operations.
enum class Family {
    c_signed,
    c_unsigned,
    integer,
    real,
    complex,
    c_bool,
    logical,
    byte,
    integer_pair,
    real_pair,
    pair
};

struct Members {
    Family family;
    std::string_view names;
};

constexpr Members families[] = {
    {Family::c_signed, " SIGNED_CHAR SHORT INT LONG LONG_LONG_INT LONG_LONG INT8_T INT16_T INT32_T INT64_T "},
    {Family::c_unsigned,
     " UNSIGNED_CHAR UNSIGNED_SHORT UNSIGNED UNSIGNED_LONG UNSIGNED_LONG_LONG UINT8_T UINT16_T UINT32_T UINT64_T "},
    {Family::integer, " INTEGER INTEGER1 INTEGER2 INTEGER4 INTEGER8 AINT OFFSET COUNT "},
    {Family::real, " FLOAT DOUBLE LONG_DOUBLE REAL DOUBLE_PRECISION REAL4 REAL8 "},
    {Family::complex,
     " C_COMPLEX C_FLOAT_COMPLEX C_DOUBLE_COMPLEX C_LONG_DOUBLE_COMPLEX CXX_COMPLEX CXX_FLOAT_COMPLEX "
     "CXX_DOUBLE_COMPLEX"
     " CXX_LONG_DOUBLE_COMPLEX COMPLEX DOUBLE_COMPLEX COMPLEX8 COMPLEX16 "},
    {Family::c_bool, " C_BOOL CXX_BOOL "},
    {Family::logical, " LOGICAL "},
    {Family::byte, " BYTE "},
    {Family::integer_pair, " SHORT_INT 2INT LONG_INT "},
    {Family::real_pair, " FLOAT_INT DOUBLE_INT "},
    {Family::pair, " LONG_DOUBLE_INT 2INTEGER 2REAL 2DOUBLE_PRECISION "},
};

std::optional<Family> family_of(Datatype handle) {
    std::array<char, max_object_name> name{};
    int length = 0;
    check(pmpi.Type_get_name(handle, name.data(), &length));
    if (!std::string_view(name.data()).starts_with("MPI_")) return std::nullopt;
    const std::string word = std::string(" ").append(name.data() + 4).append(" ");
    for (const Members& members : families) {
        if (members.names.find(word) != std::string_view::npos) return members.family;
    }
    return std::nullopt;
}

// `dtypes` are those of `smallest` bytes, twice that, and so on.
void allow(Type& type, Operations operations, size_t smallest = 1, std::initializer_list<comm_dtype_t> dtypes = {}) {
    type.defined = operations;
    for (const comm_dtype_t dtype : dtypes) {
        if (type.size == smallest) {
            type.native = operations;
            type.dtype = dtype;
        }
        smallest *= 2;
    }
}

void allow_located(Type& type, std::initializer_list<comm_dtype_t> from_two_bytes) {
    const size_t value_bytes = type.size - sizeof(int);
    type.native = type.defined = only(COMM_MINLOC) | only(COMM_MAXLOC);
    type.dtype = from_two_bytes.begin()[std::countr_zero(value_bytes) - 1];
    if (value_bytes == sizeof(int)) return;
    const auto padded = static_cast<size_t>(type.extent);
    type.with_padding = std::make_unique<Type>(Type{.handle = type.handle,
                                                    .size = padded,
                                                    .extent = type.extent,
                                                    .most_contiguous = 0,
                                                    .most = COMM_MAX_BYTES / padded,
                                                    .with_padding = nullptr,
                                                    .value_bytes = value_bytes});
}

void allow_operations(Type& type, Family family) {
    constexpr Operations arithmetic = only(COMM_SUM) | only(COMM_PROD);
    constexpr Operations ordered = arithmetic | only(COMM_MIN) | only(COMM_MAX);
    constexpr Operations bitwise = only(COMM_BAND) | only(COMM_BOR) | only(COMM_BXOR);
    constexpr Operations logical = only(COMM_LAND) | only(COMM_LOR) | only(COMM_LXOR);
    const auto signed_types = {COMM_INT8, COMM_INT16, COMM_INT32, COMM_INT64};
    const auto unsigned_types = {COMM_UINT8, COMM_UINT16, COMM_UINT32, COMM_UINT64};
    switch (family) {
    case Family::c_signed: return allow(type, ordered | bitwise | logical, 1, signed_types);
    case Family::c_unsigned: return allow(type, ordered | bitwise | logical, 1, unsigned_types);
    case Family::integer: return allow(type, ordered | bitwise, 1, signed_types);
    case Family::real: return allow(type, ordered, 4, {COMM_FLOAT32, COMM_FLOAT64});
    case Family::complex: return allow(type, arithmetic, 8, {COMM_COMPLEX64, COMM_COMPLEX128});
    case Family::c_bool: return allow(type, logical, 1, {COMM_BOOL});
    case Family::logical: return allow(type, logical);  // only the MPI knows what its Fortran takes for true
    case Family::byte: return allow(type, bitwise, 1, {COMM_UINT8});
    case Family::integer_pair: return allow_located(type, {COMM_INT16_INDEX, COMM_INT32_INDEX, COMM_INT64_INDEX});
    case Family::real_pair: return allow_located(type, {{}, COMM_FLOAT32_INDEX, COMM_FLOAT64_INDEX});
    case Family::pair: return allow(type, only(COMM_MINLOC) | only(COMM_MAXLOC));
    }
}

// Where MPI has large counts, only those functions may be asked about a type that was made with them.
int combiner_of(Datatype handle) {
    int combiner = 0;
    std::array<int, 3> numbers{};
    std::array<Count, 4> large{};
    check(pmpi.Type_get_envelope_c != nullptr
              ? pmpi.Type_get_envelope_c(handle, large.data(), &large[1], &large[2], &large[3], &combiner)
              : pmpi.Type_get_envelope(handle, numbers.data(), &numbers[1], &numbers[2], &combiner));
    return combiner;
}

bool is_derived(int combiner) {
    return combiner != combiner_named && (combiner < combiner_f90_real || combiner > combiner_f90_integer);
}

// Of a duplicate, a contiguous or a resized type.
Datatype made_from(Datatype handle) {
    int integer = 0;
    std::array<Count, 2> addresses{};
    std::array<Count, 2> counts{};
    Datatype old = {};
    check(pmpi.Type_get_contents_c != nullptr
              ? pmpi.Type_get_contents_c(handle, 1, 2, 2, 1, &integer, addresses.data(), counts.data(), &old)
              : pmpi.Type_get_contents(handle, 1, 2, 1, &integer, addresses.data(), &old));
    return old;
}

// A type without gaps may still list its bytes in another order than memory has them. So all but the plainest are
// packed.
void measure(Type& type) {
    Count size = 0;
    Count lower_bound = 0;
    check(pmpi.Type_size_x(type.handle, &size));
    check(pmpi.Type_get_extent_x(type.handle, &lower_bound, &type.extent));
    check(pmpi.Type_get_true_extent_x(type.handle, &type.true_start, &type.true_extent));
    const int combiner = combiner_of(type.handle);
    type.size = static_cast<size_t>(size);
    type.derived = is_derived(combiner);
    if (size == 0) {
        type.true_start = 0;
        type.most = INT64_MAX;
        return;
    }
    type.most = COMM_MAX_BYTES / type.size;

    bool in_order = !type.derived;
    if (combiner == combiner_dup || combiner == combiner_contiguous || combiner == combiner_resized) {
        Type old;
        old.handle = made_from(type.handle);
        measure(old);
        in_order = old.most_contiguous >= type.size / old.size;
        if (old.derived) check(pmpi.Type_free(&old.handle));
    }
    type.most_contiguous = !in_order || size != type.true_extent ? 0 : size == type.extent ? SIZE_MAX : 1;
    if (type.most_contiguous == SIZE_MAX && type.true_start == 0) type.most_plain = type.most;
}

// MPI has no query for it, but refuses to pack a type that is not committed.
void check_committed(Datatype handle) {
    char nothing = 0;
    int position = 0;
    if (pmpi.Pack(&nothing, 0, handle, &nothing, 1, &position, process->private_world) != success) fail(err_type);
}

}  // namespace

const Type& learn_type(Datatype handle) {
    if (const Type* const known = known_types->find(handle)) return *known;
    if (handle == pmpi.datatype_null || handle == Datatype{}) fail(err_type);
    check_committed(handle);
    auto type = std::make_unique<Type>();
    type->handle = handle;
    measure(*type);
    if (const std::optional<Family> family = type->derived ? std::nullopt : family_of(handle)) {
        allow_operations(*type, *family);
    }
    const auto [known, is_new] = known_types->insert(handle, std::move(type));
    if (is_new && known->derived) known_types->erase_when_freed(handle, pmpi.Type_create_keyval, pmpi.Type_set_attr);
    return *known;
}

}  // namespace comm::mpi
