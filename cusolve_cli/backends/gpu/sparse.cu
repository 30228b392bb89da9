// Sparse products and magnitudes, and the vector steps of conjugate gradients. All of it is in double, and
// no sum depends on the order in which blocks run, so a result repeats to the last bit.

typedef long long Index;

enum Kind { MAX, SUM, SQUARES };

#define THREADS 256
#define ALL_LANES 0xffffffffu

// A row is shared by 2^shift lanes of a warp, or by a whole block if it has more than `longest` entries.
// A transpose has no values of its own: `places` says where each of its entries is.
struct Csr {
    const int *starts, *columns, *places, *long_rows;
    const double* values;
    Index rows, shift, longest, long_count, is_complex;
};

// One thread's part of a row. Only the leader has a row to write to.
struct Share {
    Index row, first, stop;
    int stride;
    bool leader;
};

__device__ __forceinline__ Share share_of(const Csr& a) {
    bool whole_block = blockIdx.x < a.long_count;
    Index thread = (Index(blockIdx.x) - a.long_count) * THREADS + threadIdx.x;
    Share share;
    share.stride = whole_block ? THREADS : 1 << a.shift;
    share.row = whole_block ? a.long_rows[blockIdx.x] : thread >> a.shift;
    share.first = share.stop = 0;
    share.leader = false;
    if (share.row >= a.rows) return share;
    Index start = a.starts[share.row], stop = a.starts[share.row + 1];
    if (!whole_block && stop - start > a.longest) return share;
    int lane = threadIdx.x & (share.stride - 1);
    share.first = start + lane;
    share.stop = stop;
    share.leader = lane == 0;
    return share;
}

__device__ __forceinline__ double merged(double a, double b, bool largest) { return largest ? fmax(a, b) : a + b; }

// Gives each group of `width` threads the sum or the largest of its values. The whole block must call it.
__device__ double combined(double value, int width, bool largest) {
    __shared__ double of_warps[THREADS / 32];
    for (int gap = (width < 32 ? width : 32) / 2; gap > 0; gap /= 2)
        value = merged(value, __shfl_xor_sync(ALL_LANES, value, gap), largest);
    if (width <= 32) return value;
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < THREADS / 32; warp++) value = merged(value, of_warps[warp], largest);
    return value;
}

// Kahan's summation: a row of a million entries is as accurate as a short one.
struct Sum {
    double total = 0, lost = 0;
    __device__ __forceinline__ void add(double term) {
        double corrected = term - lost, next = total + corrected;
        lost = (next - total) - corrected;
        total = next;
    }
};

// out = A·x, or conj(A)·x. The steps of x count its elements, and out is packed by columns.
extern "C" __global__ void __launch_bounds__(THREADS)
    product(Csr a, const double* x, double* out, Index row_step, Index column_step, Index count, int complex_x,
            int conjugate) {
    Share share = share_of(a);
    for (Index column = blockIdx.y; column < count; column += gridDim.y) {
        Sum real, imaginary;
        for (Index k = share.first; k < share.stop; k += share.stride) {
            Index entry = a.places ? a.places[k] : k, at = a.columns[k] * row_step + column * column_step;
            if (complex_x) {
                double re = a.values[entry << a.is_complex], im = a.is_complex ? a.values[2 * entry + 1] : 0;
                if (conjugate) im = -im;
                real.add(re * x[2 * at] - im * x[2 * at + 1]);
                imaginary.add(re * x[2 * at + 1] + im * x[2 * at]);
            } else {
                real.add(a.values[entry] * x[at]);
            }
        }
        double re = combined(real.total, share.stride, false);
        double im = complex_x ? combined(imaginary.total, share.stride, false) : 0;
        if (!share.leader) continue;
        Index at = column * a.rows + share.row;
        out[at << complex_x] = re;
        if (complex_x) out[2 * at + 1] = im;
    }
}

// The largest, the sum or the sum of squares of each row's scaled moduli. A scale with step 0 is shared.
extern "C" __global__ void __launch_bounds__(THREADS)
    row_magnitudes(Csr a, const double* own, const double* other, double* out, Index own_step, Index other_step,
                   int kind) {
    Share share = share_of(a);
    double value = 0;
    for (Index k = share.first; k < share.stop; k += share.stride) {
        Index entry = a.places ? a.places[k] : k;
        double size = a.is_complex ? hypot(a.values[2 * entry], a.values[2 * entry + 1]) : fabs(a.values[entry]);
        double mine = own[share.row * own_step], theirs = other[a.columns[k] * other_step];
        // The scale of the stored matrix's rows comes first, so that nothing overflows.
        size = a.places ? size * theirs * mine : size * mine * theirs;
        value = merged(value, kind == SQUARES ? size * size : size, kind == MAX);
    }
    value = combined(value, share.stride, kind == MAX);
    if (share.leader) out[share.row] = value;
}

// Conjugate gradients. A complex vector is taken as pairs of reals, which share a weight (`pairs` is 1).
// Each block leaves its part of a dot product, and every block of the next kernel adds the parts up.
// history[2k] is rho before step k, and history[2k + 1] is that step's curvature.
struct Vectors {
    double *x, *r, *p;
    const double* weights;
    double *curvature_parts, *rho_parts, *history;
    Index length, pairs;
};

#define FOR_EACH(i, length) \
    for (Index i = Index(blockIdx.x) * THREADS + threadIdx.x; i < length; i += Index(gridDim.x) * THREADS)

__device__ __forceinline__ void leave_part(double value, double* parts) {
    value = combined(value, THREADS, false);
    if (threadIdx.x == 0) parts[blockIdx.x] = value;
}

__device__ __forceinline__ double sum_of_parts(const double* parts) {
    double value = 0;
    for (unsigned part = threadIdx.x; part < gridDim.x; part += THREADS) value += parts[part];
    return combined(value, THREADS, false);
}

extern "C" __global__ void __launch_bounds__(THREADS) cg_curvature(Vectors v, const double* q) {
    double value = 0;
    FOR_EACH(i, v.length) value += v.p[i] * q[i];
    leave_part(value, v.curvature_parts);
}

// Once rho has reached the target, or a curvature is not positive, the steps that are queued do nothing.
extern "C" __global__ void __launch_bounds__(THREADS) cg_update(Vectors v, const double* q, double target, int step) {
    double rho = v.history[2 * step], curvature = sum_of_parts(v.curvature_parts);
    if (blockIdx.x == 0 && threadIdx.x == 0) v.history[2 * step + 1] = curvature;
    if (!(rho > target && curvature > 0)) return;
    double alpha = rho / curvature, value = 0;
    FOR_EACH(i, v.length) {
        double r = v.r[i] - alpha * q[i];
        v.x[i] += alpha * v.p[i];
        v.r[i] = r;
        value += r * (r * v.weights[i >> v.pairs]);
    }
    leave_part(value, v.rho_parts);
}

extern "C" __global__ void __launch_bounds__(THREADS) cg_direction(Vectors v, double target, int step) {
    double rho = v.history[2 * step];
    bool made = rho > target && v.history[2 * step + 1] > 0;
    double next = made ? sum_of_parts(v.rho_parts) : rho;
    if (blockIdx.x == 0 && threadIdx.x == 0) v.history[2 * step + 2] = next;
    if (!made) return;
    double beta = next / rho;
    FOR_EACH(i, v.length) v.p[i] = v.weights[i >> v.pairs] * v.r[i] + beta * v.p[i];
}
