// One level of divide and conquer: the eigenvalues of diag(poles) + rho·z·zᵀ for each block, in double.
// cpu/stages.py has a plain twin of each kernel, and stages.py has the constants and says why they serve.

typedef long long Index;

#define WARPS 8
#define KERNEL extern "C" __global__ void __launch_bounds__(32 * WARPS)
#define INLINE __device__ __forceinline__

// Each array has an entry for each row of the whole matrix. A block's part of it starts at its first row.
struct Level {
    const Index* bounds;
    const double *couplings, *values, *firsts, *lasts;
    double *new_values, *new_firsts, *new_lasts;
    double *poles, *z, *sorted_firsts, *sorted_lasts, *ranks, *origins, *offsets, *weights, *inverse_norms;
    Index count, size;
};

struct Block {
    int start, left, size;
    double rho;
};

INLINE Block block_of(const Level& p, Index index) {
    const int start = p.bounds[2 * index], middle = p.bounds[2 * index + 1], stop = p.bounds[2 * index + 2];
    return {start, middle - start, stop - start, fmax(middle < stop ? p.couplings[middle - 1] : 0, FLOOR)};
}

// The block and the place in it that a thread or a warp works on. False if there is none.
INLINE bool find_work(const Level& p, int threads_each, Block& block, int& place) {
    const Index slot = ((Index)blockIdx.x * 32 * WARPS + threadIdx.x) / threads_each;
    if (slot >= p.count * p.size) return false;
    block = block_of(p, slot / p.size), place = slot % p.size;
    return place < block.size;
}

// Pole i less pole j. Both terms have one sign, so it is exact to rounding however close they are.
INLINE double apart(double pole_i, double pole_j, int i, int j) { return (pole_i - pole_j) + (i - j) * SPACING; }

INLINE double warp_sum(double x) {
    for (int distance = 16; distance; distance /= 2) x += __shfl_xor_sync(0xffffffffu, x, distance);
    return x;
}

KERNEL sort_poles(Level p) {
    Block b;
    int i;
    if (!find_work(p, 1, b, i)) return;
    const double* values = p.values + b.start;
    const bool is_left = i < b.left;
    int low = is_left ? b.left : 0, high = is_left ? b.size : b.left;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (is_left ? values[middle] < values[i] : values[middle] <= values[i]) low = middle + 1;
        else high = middle;
    }
    const int rank = i + low - b.left, from = b.start + i, to = b.start + rank;
    const double z = is_left ? p.lasts[from] : p.firsts[from];
    p.ranks[from] = rank;
    p.poles[to] = values[i];
    p.z[to] = copysign(fmax(fabs(z), FLOOR), z);
    p.sorted_firsts[to] = is_left ? p.firsts[from] : 0;
    p.sorted_lasts[to] = !is_left || b.left == b.size ? p.lasts[from] : 0;
}

KERNEL find_roots(Level p) {
    Block b;
    int j;
    if (!find_work(p, 32, b, j)) return;
    const double *poles = p.poles + b.start, *z = p.z + b.start;
    const int lane = threadIdx.x % 32;
    const bool is_last = j == b.size - 1;
    const double gap = is_last ? BEYOND * b.rho : apart(poles[j + 1], poles[j], j + 1, j);
    // The root is at t from the nearer of its two poles, towards the other.
    int origin = j;
    double t = gap / 2, low = NEAREST, high = t, side = 1;
    for (int turn = 0; turn < MOST_TURNS; turn++) {
        double sums[2] = {}, slopes[2] = {};
        const double pole = poles[origin];
#pragma unroll
        for (int half = 0; half < 2; half++) {
#pragma unroll 2
            for (int i = (half ? j + 1 : 0) + lane; i < (half ? b.size : j + 1); i += 32) {
                const double ratio = z[i] / (apart(poles[i], pole, i, origin) - side * t);
                sums[half] += z[i] * ratio, slopes[half] += ratio * ratio;
            }
            sums[half] = fabs(warp_sum(sums[half])), slopes[half] = warp_sum(slopes[half]);
        }
        const double secular = 1 / b.rho - sums[0] + sums[1];
        if (turn == 0 && secular < 0 && !is_last) origin = j + 1, side = -1;
        const double excess = side * secular;
        if (!(fabs(excess) > TOLERANCE * (1 / b.rho + sums[0] + sums[1]))) break;
        if (excess > 0) high = t;
        else low = t;
        // The two sums are each matched by one pole, which leaves a quadratic.
        const double near = (side > 0 ? slopes[0] : slopes[1]) * t, far = (side > 0 ? slopes[1] : slopes[0]) * (gap - t);
        const double rest = excess + near - far, own = near * t, other = far * (gap - t);
        const double sum = rest * gap + own + other, difference = rest * gap - own + other;
        const double root = sqrt(difference * difference + 4 * own * other);
        double next = sum > 0 ? 2 * own * gap / (sum + root) : (sum - root) / (2 * rest);
        if (fabs(next - t) <= TOLERANCE * t) break;
        if (!(low < next && next < high) || (turn >= QUICK_TURNS && turn % 2)) next = sqrt(low * high);
        if (!(low < next && next < high)) break;
        t = next;
    }
    if (lane > 0) return;
    const double value = (side > 0 ? t : gap - t) < NOISE ? poles[j] : poles[origin] + side * t;
    p.new_values[b.start + j] = is_last ? value : fmin(fmax(value, poles[j]), poles[j + 1]);
    p.origins[b.start + j] = origin, p.offsets[b.start + j] = side * t;
}

// Pole i less root j.
INLINE double from_root(const Level& p, const Block& b, int i, int j) {
    const int origin = p.origins[b.start + j];
    return apart(p.poles[b.start + i], p.poles[b.start + origin], i, origin) - p.offsets[b.start + j];
}

// The z for which the computed roots are exact. Every factor is below 1, so nothing overflows.
KERNEL find_weights(Level p) {
    Block b;
    int i;
    if (!find_work(p, 32, b, i)) return;
    const double* poles = p.poles + b.start;
    double product = 1;
    for (int j = threadIdx.x % 32; j < b.size; j += 32) {
        const int beside = j < i ? j : j + 1;
        product *= from_root(p, b, i, j) / (beside < b.size ? apart(poles[i], poles[beside], i, beside) : -b.rho);
    }
    for (int distance = 16; distance; distance /= 2) product *= __shfl_xor_sync(0xffffffffu, product, distance);
    if (threadIdx.x % 32 == 0) p.weights[b.start + i] = copysign(sqrt(product), p.z[b.start + i]);
}

// The length of each vector, and its entries in the block's first and last row.
KERNEL find_ends(Level p) {
    Block b;
    int j;
    if (!find_work(p, 32, b, j)) return;
    double squares = 0, first = 0, last = 0;
    for (int i = threadIdx.x % 32; i < b.size; i += 32) {
        const double entry = p.weights[b.start + i] / from_root(p, b, i, j);
        squares += entry * entry;
        first += entry * p.sorted_firsts[b.start + i], last += entry * p.sorted_lasts[b.start + i];
    }
    const double inverse_norm = 1 / sqrt(warp_sum(squares));
    first = warp_sum(first), last = warp_sum(last);
    if (threadIdx.x % 32 > 0) return;
    p.inverse_norms[b.start + j] = inverse_norm;
    p.new_firsts[b.start + j] = first * inverse_norm, p.new_lasts[b.start + j] = last * inverse_norm;
}

struct Vectors {
    Level level;
    void* out;
    const Index* chosen;
    Index rows, columns, is_single;
};

KERNEL form_vectors(Vectors v) {
    const Level& p = v.level;
    const Index slot = (Index)blockIdx.x * WARPS + threadIdx.x / 32;
    if (slot >= p.count * v.columns) return;
    const Block b = block_of(p, slot / v.columns);
    const int j = v.chosen ? v.chosen[slot % v.columns] : slot % v.columns;
    for (int row = threadIdx.x % 32; row < v.rows; row += 32) {
        double entry = 0;
        if (row < b.size && j < b.size) {
            const int i = p.ranks[b.start + row];
            entry = p.weights[b.start + i] / from_root(p, b, i, j) * p.inverse_norms[b.start + j];
        }
        if (v.is_single) ((float*)v.out)[slot * v.rows + row] = entry;
        else ((double*)v.out)[slot * v.rows + row] = entry;
    }
}
