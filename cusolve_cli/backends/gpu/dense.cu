// The kernels behind `Arrays`. They are bound by memory, so each reads its element type at run time and
// computes in double: one short compilation, with no headers, serves every dtype.
// Each takes one struct of 8-byte fields, since CuPy is slow to pass a dozen arguments.

typedef long long Index;

enum Type { REAL32, REAL64, COMPLEX64, COMPLEX128 };
enum Part { WHOLE, LOWER, UPPER };
enum Mirror { ZERO, PLAIN, CONJUGATE, SKEW };
enum Kind { MAX, SUM, SQUARES };

// Steps count elements. A table of scales or indices has no column step, and no data if it is absent.
struct View {
    char* data;
    Index member, row, column, type;
};

#define TILE 32
#define WARPS 8
#define EACH (TILE / WARPS)
#define KERNEL extern "C" __global__ void __launch_bounds__(TILE * WARPS)
#define ALL_LANES 0xffffffffu
#define INFINITE __longlong_as_double(0x7ff0000000000000LL)

__device__ __forceinline__ double2 pair(double x, double y) {
    double2 z;
    z.x = x;
    z.y = y;
    return z;
}

// CuPy compiles with -ftz, under which a plain cast would turn subnormal floats into zeros.
__device__ __forceinline__ double widened(float x) {
    double y;
    asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x));
    return y;
}

__device__ __forceinline__ float narrowed(double x) {
    float y;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x));
    return y;
}

__device__ __forceinline__ Index offset(const View& v, Index b, Index i, Index j) {
    return b * v.member + i * v.row + j * v.column;
}

// One branch on the type for several loads, so that they are in flight together.
template <int count> __device__ __forceinline__ void load_at(const View& v, const Index* at, double2* z) {
    if (v.type == REAL64) {
        for (int k = 0; k < count; k++) z[k] = pair(((const double*)v.data)[at[k]], 0);
    } else if (v.type == REAL32) {
        for (int k = 0; k < count; k++) z[k] = pair(widened(((const float*)v.data)[at[k]]), 0);
    } else if (v.type == COMPLEX128) {
        for (int k = 0; k < count; k++) z[k] = ((const double2*)v.data)[at[k]];
    } else {
        for (int k = 0; k < count; k++) {
            float2 narrow = ((const float2*)v.data)[at[k]];
            z[k] = pair(widened(narrow.x), widened(narrow.y));
        }
    }
}

__device__ __forceinline__ double2 load(const View& v, Index b, Index i, Index j) {
    Index at = offset(v, b, i, j);
    double2 z;
    load_at<1>(v, &at, &z);
    return z;
}

__device__ __forceinline__ void store(const View& v, Index b, Index i, Index j, double2 z) {
    Index at = offset(v, b, i, j);
    if (v.type == REAL64) ((double*)v.data)[at] = z.x;
    else if (v.type == REAL32) ((float*)v.data)[at] = narrowed(z.x);
    else if (v.type == COMPLEX128) ((double2*)v.data)[at] = z;
    else {
        float2 narrow;
        narrow.x = narrowed(z.x);
        narrow.y = narrowed(z.y);
        ((float2*)v.data)[at] = narrow;
    }
}

__device__ __forceinline__ Index picked(const View& table, Index b, Index i) {
    return table.data ? ((const Index*)table.data)[offset(table, b, i, 0)] : i;
}

__device__ __forceinline__ double2 times(double2 z, double2 s) {
    double x = s.x == 0 ? 0 : z.x * s.x, y = s.x == 0 ? 0 : z.y * s.x;
    return pair(s.y == 0 ? x : x - z.y * s.y, s.y == 0 ? y : y + z.x * s.y);
}

__device__ __forceinline__ double2 scaled(double2 z, const View& table, Index b, Index i) {
    return table.data ? times(z, load(table, b, i, 0)) : z;
}

__device__ __forceinline__ double real_factor(const View& table, Index b, Index i) {
    return table.data ? ((const double*)table.data)[offset(table, b, i, 0)] : 1;
}

__device__ __noinline__ double complex_modulus(double2 z) { return hypot(z.x, z.y); }

// NaN counts as infinite, so that a maximum cannot lose it.
__device__ __forceinline__ double modulus(double2 z) {
    double size = z.y == 0 ? fabs(z.x) : complex_modulus(z);
    return size == size ? size : INFINITE;
}

// One block copies one tile. It reads along the source's fast axis and writes along the target's.
struct Copy {
    View a, out, members, rows, columns, row_scale, column_scale;
    Index m, n, conjugate, part, mirror, add;
};

KERNEL copy(Copy job) {
    const auto [a, out, members, rows, columns, row_scale, column_scale, m, n, conjugate, part, mirror, add] = job;
    __shared__ double real[TILE][TILE + 1], imaginary[TILE][TILE + 1];
    unsigned down = (m + TILE - 1) / TILE, across = (n + TILE - 1) / TILE;
    Index b = blockIdx.x / (down * across), source = picked(members, 0, b);
    Index top = Index(blockIdx.x % down) * TILE, left = Index(blockIdx.x / down % across) * TILE;

    bool all_mirrored = part == LOWER ? top < left : part == UPPER && top > left;
    bool read_down = n == 1 || (m > 1 && (llabs(a.row) <= llabs(a.column)) != all_mirrored);
    Index at[EACH];
    bool kept[EACH];
    for (int k = 0; k < EACH; k++) {
        int slow = threadIdx.y + k * WARPS;
        Index i = min(top + (read_down ? threadIdx.x : slow), m - 1);
        Index j = min(left + (read_down ? slow : threadIdx.x), n - 1);
        kept[k] = ((part != LOWER) | (i >= j)) & ((part != UPPER) | (i <= j));
        Index own = offset(a, source, picked(rows, b, i), picked(columns, b, j));
        at[k] = kept[k] ? own : mirror == ZERO ? 0 : offset(a, source, j, i);
    }
    double2 values[EACH];
    load_at<EACH>(a, at, values);
    double real_sign = mirror == SKEW ? -1 : 1, imaginary_sign = mirror == PLAIN ? 1 : -1, flip = conjugate ? -1 : 1;
    for (int k = 0; k < EACH; k++) {
        int slow = threadIdx.y + k * WARPS, r = read_down ? threadIdx.x : slow, c = read_down ? slow : threadIdx.x;
        double2 z = values[k], mirrored = mirror == ZERO ? pair(0, 0) : pair(z.x * real_sign, z.y * imaginary_sign);
        real[r][c] = kept[k] ? z.x : mirrored.x;
        if (a.type >= COMPLEX64) imaginary[r][c] = flip * (kept[k] ? z.y : mirrored.y);
    }
    __syncthreads();

    bool write_down = n == 1 || (m > 1 && llabs(out.row) <= llabs(out.column));
    // Unrolled, the branches on types multiply until compiling takes minutes.
#pragma unroll 1
    for (int k = 0; k < EACH; k++) {
        int slow = threadIdx.y + k * WARPS, r = write_down ? threadIdx.x : slow, c = write_down ? slow : threadIdx.x;
        Index i = top + r, j = left + c;
        if (i >= m || j >= n) continue;
        double2 z = pair(real[r][c], a.type >= COMPLEX64 ? imaginary[r][c] : 0);
        z = scaled(scaled(z, row_scale, b, i), column_scale, b, j);
        if (add) {
            double2 old = load(out, b, i, j);
            z = pair(z.x + old.x, z.y + old.y);
        }
        store(out, b, i, j, z);
    }
}

// out[b, split, i] reduces one span of row i. The caller reduces the spans, so the order of sums is fixed.
struct Magnitudes {
    View a, row_scale, column_scale;
    double* out;
    Index m, n, splits, kind, read_down;
};

KERNEL magnitudes(Magnitudes job) {
    const auto [a, row_scale, column_scale, out, m, n, splits, kind, read_down] = job;
    __shared__ double partial[WARPS][TILE + 1];
    int height = read_down ? TILE : WARPS, lanes = read_down ? WARPS : TILE;
    int r = read_down ? threadIdx.x : threadIdx.y, lane = read_down ? threadIdx.y : threadIdx.x;
    unsigned down = (m + height - 1) / height;
    Index i = Index(blockIdx.x % down) * height + r, split = blockIdx.x / down % unsigned(splits);
    Index b = blockIdx.x / down / unsigned(splits), span = (n + splits - 1) / splits;
    Index stop = min(n, (split + 1) * span);

    double total = 0;
    if (i < m) {
        double factor = real_factor(row_scale, b, i);
        for (Index first = split * span + lane; first < stop; first += EACH * lanes) {
            Index j[EACH], at[EACH];
            double factors[EACH];
            for (int k = 0; k < EACH; k++) {
                j[k] = min(first + k * lanes, stop - 1);
                at[k] = offset(a, b, i, j[k]);
                factors[k] = real_factor(column_scale, b, j[k]);
            }
            double2 values[EACH];
            load_at<EACH>(a, at, values);
            for (int k = 0; k < EACH; k++) {
                bool counts = (first + k * lanes < stop) & (factor != 0) & (factors[k] != 0);
                double size = counts ? modulus(values[k]) * factor * factors[k] : 0;
                size = size == size ? size : INFINITE;
                total = kind == MAX ? fmax(total, size) : total + (kind == SUM ? size : size * size);
            }
        }
    }
    partial[threadIdx.y][threadIdx.x] = total;
    __syncthreads();
    if (lane == 0 && i < m) {
        for (int k = 1; k < lanes; k++) {
            double other = read_down ? partial[k][r] : partial[r][k];
            total = kind == MAX ? fmax(total, other) : total + other;
        }
        out[(b * splits + split) * m + i] = total;
    }
}

// Sets the bits of broken[b]: 1 not lower triangular, 2 not upper triangular, 4 not Hermitian, 8 not symmetric.
struct Triangles {
    View a, weights;
    int* broken;
    Index n;
    double tolerance;
};

KERNEL triangles(Triangles job) {
    const auto [a, weights, broken, n, tolerance] = job;
    __shared__ double real[TILE][TILE + 1], imaginary[TILE][TILE + 1];
    unsigned down = (n + TILE - 1) / TILE;
    Index b = blockIdx.x / (down * down);
    Index top = Index(blockIdx.x % down) * TILE, left = Index(blockIdx.x / down % down) * TILE;
    if (top < left || __syncthreads_or(((volatile int*)broken)[b] == 15)) return;

    bool read_down = llabs(a.row) <= llabs(a.column);
    Index at[2 * EACH];
    for (int k = 0; k < EACH; k++) {
        int slow = threadIdx.y + k * WARPS, r = read_down ? threadIdx.x : slow, c = read_down ? slow : threadIdx.x;
        at[k] = offset(a, b, min(top + r, n - 1), min(left + c, n - 1));
        at[EACH + k] = offset(a, b, min(left + r, n - 1), min(top + c, n - 1));
    }
    double2 values[2 * EACH];
    load_at<2 * EACH>(a, at, values);
    for (int k = 0; k < EACH; k++) {
        int slow = threadIdx.y + k * WARPS, r = read_down ? threadIdx.x : slow, c = read_down ? slow : threadIdx.x;
        real[r][c] = values[EACH + k].x;
        imaginary[r][c] = values[EACH + k].y;
    }
    __syncthreads();

    int bits = 0;
#pragma unroll
    for (int k = 0; k < EACH; k++) {
        int slow = threadIdx.y + k * WARPS, r = read_down ? threadIdx.x : slow, c = read_down ? slow : threadIdx.x;
        Index i = top + r, j = left + c;
        if (i >= n || j > i) continue;
        double2 z = values[k], above = pair(real[c][r], imaginary[c][r]);
        double weight = real_factor(weights, b, i) * real_factor(weights, b, j);
        if (i > j && (above.x != 0 || above.y != 0)) bits |= 1;
        if (i > j && (z.x != 0 || z.y != 0)) bits |= 2;
        if (!(modulus(pair(z.x - above.x, z.y + above.y)) * weight <= tolerance)) bits |= 4;
        if (!(modulus(pair(z.x - above.x, z.y - above.y)) * weight <= tolerance)) bits |= 8;
    }
    for (int step = 16; step; step /= 2) bits |= __shfl_xor_sync(ALL_LANES, bits, step);
    if (threadIdx.x == 0 && (bits & ~((volatile int*)broken)[b])) atomicOr(broken + b, bits);
}

// One warp turns one column, and notes the factor in turns[b, j].
struct Phases {
    View v, turns;
    Index batch, m, n;
};

KERNEL normalize_phases(Phases job) {
    const auto [v, turns, batch, m, n] = job;
    Index column = Index(blockIdx.x) * WARPS + threadIdx.y, b = column / n, j = column % n;
    if (b >= batch) return;

    double peak = 0;
#pragma unroll 1
    for (Index i = threadIdx.x; i < m; i += TILE) peak = fmax(peak, modulus(load(v, b, i, j)));
    for (int step = 16; step; step /= 2) peak = fmax(peak, __shfl_xor_sync(ALL_LANES, peak, step));

    Index first = 0;
#pragma unroll 1
    for (Index start = 0; start < m; start += TILE) {
        Index i = start + threadIdx.x;
        unsigned reached = __ballot_sync(ALL_LANES, i < m && modulus(load(v, b, i, j)) >= 0.9 * peak);
        if (reached) {
            first = start + __ffs(reached) - 1;
            break;
        }
    }
    double2 entry = load(v, b, first, j);
    double size = modulus(entry);
    double2 turn = size > 0 ? pair(entry.x / size, -entry.y / size) : pair(1, 0);
    __syncwarp();
    if (threadIdx.x == 0) store(turns, b, j, 0, turn);
    if (turn.x == 1 && turn.y == 0) return;
#pragma unroll 1
    for (Index i = threadIdx.x; i < m; i += TILE)
        store(v, b, i, j, i == first ? pair(size, 0) : times(load(v, b, i, j), turn));
}

// One thread takes one column through the swaps in turn, so neighbours read neighbours in a C-ordered stack.
struct Swaps {
    View a, partners, widths;
    Index batch, m, n;
};

KERNEL swap_rows(Swaps job) {
    const auto [a, partners, widths, batch, m, n] = job;
    Index column = (Index(blockIdx.x) * WARPS + threadIdx.y) * TILE + threadIdx.x, b = column / n, j = column % n;
    if (b >= batch) return;
#pragma unroll 1
    for (Index i = 0; i < m; i++) {
        Index other = picked(partners, b, i);
        if (other == i || j >= picked(widths, b, i)) continue;
        double2 first = load(a, b, i, j), second = load(a, b, other, j);
        store(a, b, i, j, second);
        store(a, b, other, j, first);
    }
}

// Half precision from a file becomes single. A bfloat16 is the upper half of a single's bits.
struct Widen {
    const unsigned short* halves;
    float* out;
    Index count, is_bfloat16;
};

KERNEL widen(Widen job) {
    Index at = (Index(blockIdx.x) * WARPS + threadIdx.y) * TILE + threadIdx.x;
    if (at >= job.count) return;
    unsigned short bits = job.halves[at];
    float from_float16;
    asm("cvt.f32.f16 %0, %1;" : "=f"(from_float16) : "h"(bits));
    ((unsigned*)job.out)[at] = job.is_bfloat16 ? unsigned(bits) << 16 : __float_as_uint(from_float16);
}
