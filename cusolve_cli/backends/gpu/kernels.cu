// The four kernels behind `Arrays`. They are bound by memory, so each reads its element type at run time and
// computes in double: one short compilation, with no headers, serves every dtype.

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
#define ALL_LANES 0xffffffffu
#define INFINITE __longlong_as_double(0x7ff0000000000000LL)

__device__ __forceinline__ double2 pair(double x, double y) {
    double2 z;
    z.x = x;
    z.y = y;
    return z;
}

__device__ __forceinline__ double2 load(const View& v, Index b, Index i, Index j) {
    Index at = b * v.member + i * v.row + j * v.column;
    if (v.type == REAL64) return pair(((const double*)v.data)[at], 0);
    if (v.type == REAL32) return pair(((const float*)v.data)[at], 0);
    if (v.type == COMPLEX128) return ((const double2*)v.data)[at];
    float2 z = ((const float2*)v.data)[at];
    return pair(z.x, z.y);
}

__device__ __forceinline__ void store(const View& v, Index b, Index i, Index j, double2 z) {
    Index at = b * v.member + i * v.row + j * v.column;
    if (v.type == REAL64) ((double*)v.data)[at] = z.x;
    else if (v.type == REAL32) ((float*)v.data)[at] = z.x;
    else if (v.type == COMPLEX128) ((double2*)v.data)[at] = z;
    else {
        float2 narrow;
        narrow.x = z.x;
        narrow.y = z.y;
        ((float2*)v.data)[at] = narrow;
    }
}

__device__ __forceinline__ Index picked(const View& table, Index b, Index i) {
    return table.data ? ((const Index*)table.data)[b * table.member + i * table.row] : i;
}

__device__ __forceinline__ double2 times(double2 z, double2 s) {
    if (s.y == 0) return s.x == 0 ? pair(0, 0) : pair(z.x * s.x, z.y * s.x);
    return pair(z.x * s.x - z.y * s.y, z.x * s.y + z.y * s.x);
}

__device__ __forceinline__ double2 scaled(double2 z, const View& table, Index b, Index i) {
    return table.data ? times(z, load(table, b, i, 0)) : z;
}

__device__ __noinline__ double complex_modulus(double2 z) { return hypot(z.x, z.y); }

// NaN counts as infinite, so that a maximum cannot lose it.
__device__ __forceinline__ double modulus(double2 z) {
    double size = z.y == 0 ? fabs(z.x) : complex_modulus(z);
    return size == size ? size : INFINITE;
}

// One block copies one tile. It reads along the source's fast axis and writes along the target's.
extern "C" __global__ void __launch_bounds__(TILE* WARPS)
    copy(View a, View out, View members, View rows, View columns, View row_scale, View column_scale, Index m,
         Index n, int conjugate, int part, int mirror, int add) {
    __shared__ double real[TILE][TILE + 1], imaginary[TILE][TILE + 1];
    unsigned down = (m + TILE - 1) / TILE, across = (n + TILE - 1) / TILE;
    Index b = blockIdx.x / (down * across), source = picked(members, 0, b);
    Index top = Index(blockIdx.x % down) * TILE, left = Index(blockIdx.x / down % across) * TILE;

    bool all_mirrored = part == LOWER ? top < left : part == UPPER && top > left;
    bool read_down = n == 1 || (m > 1 && (llabs(a.row) <= llabs(a.column)) != all_mirrored);
    double2 values[TILE / WARPS];
#pragma unroll
    for (int k = 0; k < TILE / WARPS; k++) {
        int slow = threadIdx.y + k * WARPS;
        Index i = top + (read_down ? threadIdx.x : slow), j = left + (read_down ? slow : threadIdx.x);
        bool kept = part == WHOLE || (part == LOWER ? i >= j : i <= j);
        values[k] = pair(0, 0);
        if (i < m && j < n && (kept || mirror != ZERO)) {
            double2 z = load(a, source, kept ? picked(rows, b, i) : j, kept ? picked(columns, b, j) : i);
            if (!kept && mirror != PLAIN) z = pair(mirror == SKEW ? -z.x : z.x, -z.y);
            values[k] = z;
        }
    }
#pragma unroll
    for (int k = 0; k < TILE / WARPS; k++) {
        int slow = threadIdx.y + k * WARPS, r = read_down ? threadIdx.x : slow, c = read_down ? slow : threadIdx.x;
        real[r][c] = values[k].x;
        if (a.type >= COMPLEX64) imaginary[r][c] = conjugate ? -values[k].y : values[k].y;
    }
    __syncthreads();

    bool write_down = n == 1 || (m > 1 && llabs(out.row) <= llabs(out.column));
#pragma unroll
    for (int k = 0; k < TILE / WARPS; k++) {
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
extern "C" __global__ void __launch_bounds__(TILE* WARPS)
    magnitudes(View a, View row_scale, View column_scale, double* out, Index m, Index n, int splits, int kind,
               int read_down) {
    __shared__ double partial[WARPS][TILE + 1];
    int height = read_down ? TILE : WARPS, lanes = read_down ? WARPS : TILE;
    int r = read_down ? threadIdx.x : threadIdx.y, lane = read_down ? threadIdx.y : threadIdx.x;
    unsigned down = (m + height - 1) / height;
    Index i = Index(blockIdx.x % down) * height + r, split = blockIdx.x / down % splits;
    Index b = blockIdx.x / down / splits, span = (n + splits - 1) / splits;
    Index stop = min(n, (split + 1) * span);

    double total = 0;
    if (i < m) {
        double factor = row_scale.data ? load(row_scale, b, i, 0).x : 1;
        for (Index first = split * span + lane; first < stop; first += 4 * lanes) {
            double2 values[4];
#pragma unroll
            for (int k = 0; k < 4; k++)
                values[k] = first + k * lanes < stop ? load(a, b, i, first + k * lanes) : pair(0, 0);
#pragma unroll
            for (int k = 0; k < 4; k++) {
                double2 z = times(pair(modulus(values[k]), 0), pair(factor, 0));
                double size = modulus(scaled(z, column_scale, b, min(first + k * lanes, stop - 1)));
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
extern "C" __global__ void __launch_bounds__(TILE* WARPS)
    triangles(View a, View weights, int* broken, Index n, double tolerance) {
    __shared__ double real[TILE][TILE + 1], imaginary[TILE][TILE + 1];
    unsigned down = (n + TILE - 1) / TILE;
    Index b = blockIdx.x / (down * down);
    Index top = Index(blockIdx.x % down) * TILE, left = Index(blockIdx.x / down % down) * TILE;
    if (top < left || __syncthreads_or(((volatile int*)broken)[b] == 15)) return;

    bool read_down = llabs(a.row) <= llabs(a.column);
    double2 below[TILE / WARPS];
#pragma unroll
    for (int k = 0; k < TILE / WARPS; k++) {
        int slow = threadIdx.y + k * WARPS, r = read_down ? threadIdx.x : slow, c = read_down ? slow : threadIdx.x;
        below[k] = top + r < n && left + c < n ? load(a, b, top + r, left + c) : pair(0, 0);
        double2 z = left + r < n && top + c < n ? load(a, b, left + r, top + c) : pair(0, 0);
        real[r][c] = z.x;
        imaginary[r][c] = z.y;
    }
    __syncthreads();

    int bits = 0;
#pragma unroll
    for (int k = 0; k < TILE / WARPS; k++) {
        int slow = threadIdx.y + k * WARPS, r = read_down ? threadIdx.x : slow, c = read_down ? slow : threadIdx.x;
        Index i = top + r, j = left + c;
        if (i >= n || j > i) continue;
        double2 z = below[k], above = pair(real[c][r], imaginary[c][r]);
        double weight = load(weights, b, i, 0).x * load(weights, b, j, 0).x;
        if (i > j && (above.x != 0 || above.y != 0)) bits |= 1;
        if (i > j && (z.x != 0 || z.y != 0)) bits |= 2;
        if (!(modulus(pair(z.x - above.x, z.y + above.y)) * weight <= tolerance)) bits |= 4;
        if (!(modulus(pair(z.x - above.x, z.y - above.y)) * weight <= tolerance)) bits |= 8;
    }
    for (int step = 16; step; step /= 2) bits |= __shfl_xor_sync(ALL_LANES, bits, step);
    if (threadIdx.x == 0 && (bits & ~((volatile int*)broken)[b])) atomicOr(broken + b, bits);
}

// One warp turns one column, and notes the factor in turns[b, j].
extern "C" __global__ void __launch_bounds__(TILE* WARPS)
    normalize_phases(View v, View turns, Index batch, Index m, Index n) {
    Index column = Index(blockIdx.x) * WARPS + threadIdx.y, b = column / n, j = column % n;
    if (b >= batch) return;

    double peak = 0;
    for (Index i = threadIdx.x; i < m; i += TILE) peak = fmax(peak, modulus(load(v, b, i, j)));
    for (int step = 16; step; step /= 2) peak = fmax(peak, __shfl_xor_sync(ALL_LANES, peak, step));

    Index first = 0;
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
    for (Index i = threadIdx.x; i < m; i += TILE)
        store(v, b, i, j, i == first ? pair(size, 0) : times(load(v, b, i, j), turn));
}
