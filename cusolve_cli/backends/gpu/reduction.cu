// The two-stage reduction to tridiagonal form: the QR of a panel, and the chase of bulges down the band.
// It is compiled for one dtype at a time, with REAL and IS_COMPLEX defined. cpu/stages.py has a plain twin of
// each kernel, and stages.py says what they compute.

typedef long long Index;
typedef REAL Real;

#define WIDTH 64
#define ALL_LANES 0xffffffffu
#define INLINE __device__ __forceinline__

#if IS_COMPLEX
struct alignas(2 * sizeof(Real)) Number {
    Real re, im;
};
INLINE Number operator+(Number a, Number b) { return {a.re + b.re, a.im + b.im}; }
INLINE Number operator-(Number a, Number b) { return {a.re - b.re, a.im - b.im}; }
INLINE Number operator*(Real a, Number b) { return {a * b.re, a * b.im}; }
INLINE Number conj(Number a) { return {a.re, -a.im}; }
INLINE Number number(Real a) { return {a, 0}; }
INLINE Real real(Number a) { return a.re; }
INLINE Real square(Number a) { return a.re * a.re + a.im * a.im; }
// c + a·b, in four fused steps.
INLINE Number plus_product(Number c, Number a, Number b) {
    return {c.re + a.re * b.re - a.im * b.im, c.im + a.re * b.im + a.im * b.re};
}
INLINE Number from_lane(Number a, int lane) {
    return {__shfl_sync(ALL_LANES, a.re, lane), __shfl_sync(ALL_LANES, a.im, lane)};
}
INLINE float2 as_pair(float x, float y) { return {x, y}; }
INLINE double2 as_pair(double x, double y) { return {x, y}; }
typedef decltype(as_pair(Real(), Real())) Pair;
INLINE Number load_uncached(const Number* at) {
    Pair a = __ldcg((const Pair*)at);
    return {a.x, a.y};
}
INLINE void store_uncached(Number* at, Number a) { __stcg((Pair*)at, as_pair(a.re, a.im)); }
#else
typedef Real Number;
INLINE Number conj(Number a) { return a; }
INLINE Number number(Real a) { return a; }
INLINE Real real(Number a) { return a; }
INLINE Real square(Number a) { return a * a; }
INLINE Number plus_product(Number c, Number a, Number b) { return c + a * b; }
INLINE Number from_lane(Number a, int lane) { return __shfl_sync(ALL_LANES, a, lane); }
INLINE Number load_uncached(const Number* at) { return __ldcg(at); }
INLINE void store_uncached(Number* at, Number a) { __stcg(at, a); }
#endif

#define ZERO number(0)
INLINE Number product(Number a, Number b) { return plus_product(ZERO, a, b); }
INLINE Number minus_product(Number c, Number a, Number b) { return plus_product(c, Real(-1) * a, b); }

INLINE Real warp_sum(Real x) {
    for (int distance = 16; distance; distance /= 2) x += __shfl_xor_sync(ALL_LANES, x, distance);
    return x;
}

// COUNT sums over the warp for little more than the price of COUNT shuffles. Lane l gets sum l·COUNT/32.
template <int COUNT> INLINE Number warp_sums(Number (&x)[COUNT], int lane) {
#pragma unroll
    for (int half = COUNT / 2, distance = 16; distance; half /= 2, distance /= 2) {
        const bool is_upper = lane & distance;
        if (half == 0) x[0] = x[0] + from_lane(x[0], lane ^ distance);
#pragma unroll
        for (int k = 0; k < COUNT / 2; k++) {
            if (k >= half) continue;
            const Number kept = is_upper ? x[k + half] : x[k], given = is_upper ? x[k] : x[k + half];
            x[k] = kept + from_lane(given, lane ^ distance);
        }
    }
    return x[0];
}

// I − tau·v·vᴴ takes (head, tail) to (beta, 0), where v is (1, scale·tail).
struct Reflector {
    Real tau;
    Number scale, beta;
};

INLINE Reflector reflector(Number head, Real tail_square) {
    const Real negligible = sizeof(Real) == 4 ? Real(1e-30) : Real(1e-200);
    if (tail_square < negligible) return {2, ZERO, Real(-1) * head};
    const Real head_square = square(head) < negligible ? 0 : square(head);
    const Real size = IS_COMPLEX ? sqrt(head_square) : head_square ? fabs(real(head)) : 0;
    const Number phase = !head_square ? number(1) : IS_COMPLEX ? 1 / size * head : number(real(head) < 0 ? -1 : 1);
    const Real length = sqrt(head_square + tail_square);
    return {1 + size / length, 1 / (size + length) * conj(phase), -length * phase};
}

// Blocks pass numbers through slots whose bits start as all ones. A number is then its own signal, with no fence.
#define PARTS (IS_COMPLEX ? 2 : 1)

INLINE int bits_of(float x) { return __float_as_int(x); }
INLINE long long bits_of(double x) { return __double_as_longlong(x); }
typedef decltype(bits_of(Real())) Bits;

INLINE void publish(Real* slots, Index at, Number x) {
    for (int part = 0; part < PARTS; part++) {
        const Bits bits = bits_of(((Real*)&x)[part]);
        // Only a NaN can be all ones, and another NaN serves as well.
        ((volatile Bits*)slots)[at * PARTS + part] = bits == -1 ? -2 : bits;
    }
}

INLINE bool try_to_read(const Real* slots, Index at, Number& x) {
    bool is_there = true;
    for (int part = 0; part < PARTS; part++) {
        const Real value = ((const volatile Real*)slots)[at * PARTS + part];
        ((Real*)&x)[part] = value;
        is_there &= bits_of(value) != -1;
    }
    return is_there;
}

INLINE void unset(Real* slots, Index at) {
    for (int part = 0; part < PARTS; part++) ((volatile Bits*)slots)[at * PARTS + part] = -1;
}

// ---------------------------------------------------------------------------------------------------------
// The panel. Each block owns some rows, and for each column the blocks exchange WIDTH inner products. The launch
// is cooperative, so every block is running, and none waits for one that has not started.

#define PANEL_WARPS 16
#define PANEL_COLUMNS (WIDTH / PANEL_WARPS)
#define READERS (32 * PANEL_WARPS / WIDTH)
#define MOST_BLOCKS 64

struct Panel {
    Number *a, *copies[3], *inverse_t;
    Real* slots;  // WIDTH × (blocks + 1) × WIDTH numbers. The last of the blocks + 1 is the pivot's row.
    Index rows, rows_a_block, leading, leading_of_copies[3];
};

extern "C" __global__ void __launch_bounds__(32 * PANEL_WARPS, 1) factor_panel(Panel p) {
    __shared__ Number partial[READERS][WIDTH], pivot_row[WIDTH], weights[WIDTH];
    __shared__ Reflector shared_reflector;
    const int thread = threadIdx.x, lane = thread % 32, first_column = thread / 32 * PANEL_COLUMNS;
    const int blocks = gridDim.x, start = blockIdx.x * p.rows_a_block;
    const int stop = start + p.rows_a_block < p.rows ? start + p.rows_a_block : p.rows;
    Reflector h = {0, ZERO, ZERO};

    // Turn j applies the reflector of column j − 1, and makes that of column j.
    for (int j = 0; j <= WIDTH; j++) {
        Number *done = p.a + (j ? j - 1 : 0) * p.leading, *next = p.a + j * p.leading;
        for (int i = start + thread; j > 0 && i < stop; i += 32 * PANEL_WARPS) {
            const Number v = i < j - 1 ? ZERO : i == j - 1 ? number(1) : product(h.scale, done[i]);
            if (j < WIDTH) next[i] = minus_product(next[i], v, h.tau * weights[j]);
            if (i >= j - 1) done[i] = i == j - 1 ? h.beta : v;
            for (int copy = 0; copy < 3; copy++) p.copies[copy][(j - 1) * p.leading_of_copies[copy] + i] = v;
        }
        if (j == WIDTH) return;
        __syncthreads();

        const Index slots = (Index)j * (blocks + 1) * WIDTH;
        Number sums[PANEL_COLUMNS], steps[PANEL_COLUMNS];
#pragma unroll
        for (int c = 0; c < PANEL_COLUMNS; c++) {
            sums[c] = ZERO;
            steps[c] = j > 0 ? h.tau * weights[first_column + c] : ZERO;
        }
#pragma unroll 2
        for (int i = start + lane; i < stop; i += 32) {
            if (i < j - 1) continue;
            const Number v = i == j - 1 ? number(1) : done[i], x = i > j ? conj(next[i]) : ZERO;
            Number row[PANEL_COLUMNS];
#pragma unroll
            for (int c = 0; c < PANEL_COLUMNS; c++) row[c] = p.a[(first_column + c) * p.leading + i];
#pragma unroll
            for (int c = 0; c < PANEL_COLUMNS; c++) {
                const int k = first_column + c;
                if (j > 0 && k > j) p.a[k * p.leading + i] = row[c] = minus_product(row[c], v, steps[c]);
                if (i == j) publish(p.slots, slots + blocks * WIDTH + k, row[c]);
                sums[c] = plus_product(sums[c], x, row[c]);
            }
        }
        const Number sum = warp_sums(sums, lane);
        if (lane % (32 / PANEL_COLUMNS) == 0)
            publish(p.slots, slots + blockIdx.x * WIDTH + first_column + lane / (32 / PANEL_COLUMNS), sum);

        // Every block adds them up in the same order, so all get the same reflector.
        const int k = thread % WIDTH, reader = thread / WIDTH;
        Number found[MOST_BLOCKS / READERS], pivot = ZERO, total = ZERO;
        for (bool is_complete = false; !is_complete;) {
            is_complete = reader > 0 || try_to_read(p.slots, slots + blocks * WIDTH + k, pivot);
#pragma unroll
            for (int turn = 0; turn < MOST_BLOCKS / READERS; turn++) {
                const int block = reader + turn * READERS;
                found[turn] = ZERO;
                if (block < blocks) is_complete &= try_to_read(p.slots, slots + block * WIDTH + k, found[turn]);
            }
        }
#pragma unroll
        for (int turn = 0; turn < MOST_BLOCKS / READERS; turn++) total = total + found[turn];
        partial[reader][k] = total;
        if (reader == 0) pivot_row[k] = pivot;
        __syncthreads();

        if (reader == 0) {
            Number own = ZERO, tail = ZERO;
            for (int r = 0; r < READERS; r++) own = own + partial[r][k], tail = tail + partial[r][j];
            h = reflector(pivot_row[j], real(tail));
            // vᴴ times column k, which is an earlier v if k < j.
            weights[k] = own = plus_product(pivot, conj(h.scale), own);
            if (k == 0) shared_reflector = h;
            if (blockIdx.x == 0) p.inverse_t[j * WIDTH + k] = k < j ? conj(own) : number(k == j ? 1 / h.tau : 0);
        }
        __syncthreads();
        h = shared_reflector;
    }
}

// ---------------------------------------------------------------------------------------------------------
// The chase. A block takes one sweep at a time. Sweeps are handed out in order to blocks that are running, and
// each waits only for the one before it, so none waits for a block that has not started.
//
// A step needs the same step of the sweep before, and one row from the step after that. The row comes through
// slots as soon as it is known, and is never stored in the band. So the sweeps are less than two steps apart.

#define CHASE_WARPS 8
#define COLUMNS (WIDTH / CHASE_WARPS)
#define FINISHED (1 << 30)
// Counters are a cache line apart.
#define APART 32
#define ROW_SLOTS (2 * WIDTH)

struct Chase {
    Number *band, *reflectors;
    const Index* first_bricks;
    Real* slots;    // For each step, the last row of its bulge's last column and of its tile.
    int* counters;  // The next sweep to hand out, and then the steps that each has made.
    Index order, tiles;
};

// A fence takes as long as half a step, so a further warp does all the waiting and announcing. This barrier
// leaves it out.
INLINE void sync_workers() { asm volatile("bar.sync 1, %0;" ::"n"(32 * CHASE_WARPS) : "memory"); }

INLINE void wait_for(const int* counter, int least) {
    int seen;
#if __CUDA_ARCH__ >= 700
    do asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    while (seen < least);
#else
    do seen = *(const volatile int*)counter;
    while (seen < least);
    __threadfence();
#endif
}

INLINE void announce(int* counter, int value) {
#if __CUDA_ARCH__ >= 700
    asm volatile("st.release.gpu.s32 [%0], %1;" ::"l"(counter), "r"(value) : "memory");
#else
    __threadfence();
    *(volatile int*)counter = value;
#endif
}

// A warp holds COLUMNS columns of the bulge and of the diagonal tile, and a lane holds two of their rows.
#define EACH_COLUMN _Pragma("unroll") for (int c = 0, k = first_column; c < COLUMNS; c++, k++)
#define BOTH_ROWS _Pragma("unroll") for (int r = 0, i = lane; r < 2; r++, i += 32)

extern "C" __global__ void __launch_bounds__(32 * (CHASE_WARPS + 1), 1) chase(Chase p) {
    __shared__ Number of_bulge[CHASE_WARPS][WIDTH], of_tile[CHASE_WARPS + 1][WIDTH], first[WIDTH];
    __shared__ int ticket;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, first_column = warp * COLUMNS;
    // With this leading dimension, the band is addressed as the whole matrix would be.
    const int leading = 2 * WIDTH - 1, order = p.order;
    const bool signals = threadIdx.x == 32 * CHASE_WARPS;
    while (true) {
        if (signals) ticket = atomicAdd(p.counters, 1);
        __syncthreads();
        const int sweep = ticket;
        if (sweep >= order - 1) return;
        int* counter = p.counters + APART * (sweep + 1);
        Number across[COLUMNS];  // The entries of the last v for this warp's columns.
        EACH_COLUMN across[c] = ZERO;
        Reflector h = {0, ZERO, ZERO};

        for (int step = 0, top = sweep + 1; top < order; step++, top += WIDTH) {
            if (signals && sweep > 0) wait_for(counter - APART, step + 1);
            __syncthreads();
            if (signals && step > 0) announce(counter, step);
            if (warp == CHASE_WARPS) continue;

            // A sweep starts with no bulge, only the column that it clears.
            const int bulge_columns = step ? WIDTH : 1;
            Number* bulge_at = p.band + (Index)(top - bulge_columns) * leading + top;
            Number* tile_at = p.band + (Index)top * leading + top;
            Number bulge[COLUMNS][2], tile[COLUMNS][2];
            EACH_COLUMN BOTH_ROWS bulge[c][r] = k < bulge_columns ? load_uncached(bulge_at + k * leading + i) : ZERO;
            EACH_COLUMN BOTH_ROWS tile[c][r] = i >= k ? load_uncached(tile_at + k * leading + i) : ZERO;

            const Index incoming = (Index)step * ROW_SLOTS, outgoing = incoming - ROW_SLOTS;
            const bool receives = lane == 31 && sweep > 0 && top + WIDTH - 1 < order, sends = lane == 0 && step > 0;
            if (receives && warp == (step ? CHASE_WARPS - 1 : 0)) {
                Number corner;
                while (!try_to_read(p.slots, incoming, corner)) {}
                unset(p.slots, incoming);
                if (step) bulge[COLUMNS - 1][1] = corner;
                else bulge[0][1] = corner;
            }
            __syncwarp();

            // The last reflector, from the right, fills the bulge.
            BOTH_ROWS {
                Number sum = ZERO;
                EACH_COLUMN sum = plus_product(sum, bulge[c][r], across[c]);
                of_bulge[warp][i] = sum;
                if (warp == 0) first[i] = bulge[0][r];
            }
            sync_workers();
            Number v[2];
            BOTH_ROWS {
                Number sum = ZERO;
                for (int w = 0; w < CHASE_WARPS; w++) sum = sum + of_bulge[w][i];
                sum = h.tau * sum;
                EACH_COLUMN bulge[c][r] = minus_product(bulge[c][r], sum, conj(across[c]));
                v[r] = first[i] - sum;
            }

            // Each warp makes the next reflector, which clears the bulge's first column.
            h = reflector(from_lane(v[0], 0), warp_sum((lane ? square(v[0]) : 0) + square(v[1])));
            if (sends && warp == 0) publish(p.slots, outgoing, h.beta);
            BOTH_ROWS v[r] = i ? product(h.scale, v[r]) : number(1);
            EACH_COLUMN across[c] = from_lane(k < 32 ? v[0] : v[1], k % 32);

            // From the left, it leaves the bulge as the next sweep needs it.
            Number sums[COLUMNS];
            EACH_COLUMN sums[c] = plus_product(product(conj(v[0]), bulge[c][0]), conj(v[1]), bulge[c][1]);
            const Number weights = h.tau * warp_sums(sums, lane);
            EACH_COLUMN {
                const Number weight = from_lane(weights, c * (32 / COLUMNS));
                BOTH_ROWS {
                    const Number entry = k ? minus_product(bulge[c][r], v[r], weight) : i ? ZERO : h.beta;
                    if (sends && r == 0 && k > 0) publish(p.slots, outgoing + k, entry);
                    if (k < bulge_columns && !(sends && r == 0)) store_uncached(bulge_at + k * leading + i, entry);
                }
            }

            for (bool is_complete = !receives; !is_complete;) {
                is_complete = true;
                EACH_COLUMN is_complete &= try_to_read(p.slots, incoming + 1 + k, tile[c][1]);
            }
            if (receives) EACH_COLUMN unset(p.slots, incoming + 1 + k);
            __syncwarp();

            // The tile times v. Only its lower triangle is stored, so that serves twice.
            EACH_COLUMN sums[c] = ZERO;
            BOTH_ROWS {
                Number sum = ZERO;
                EACH_COLUMN {
                    if (i == k) tile[c][r] = number(real(tile[c][r]));
                    sum = plus_product(sum, tile[c][r], across[c]);
                    if (i > k) sums[c] = plus_product(sums[c], conj(tile[c][r]), v[r]);
                }
                of_tile[warp][i] = sum;
            }
            const Number down = warp_sums(sums, lane);
            if (lane % (32 / COLUMNS) == 0) of_tile[CHASE_WARPS][first_column + lane / (32 / COLUMNS)] = down;
            sync_workers();

            // From both sides, it is an update of rank two.
            Number q[2];
            Real inner = 0;
            BOTH_ROWS {
                q[r] = ZERO;
                for (int w = 0; w <= CHASE_WARPS; w++) q[r] = q[r] + of_tile[w][i];
                inner += real(product(conj(v[r]), q[r]));
            }
            inner = h.tau / 2 * warp_sum(inner);
            BOTH_ROWS q[r] = h.tau * (q[r] - inner * v[r]);
            EACH_COLUMN {
                const Number own = conj(from_lane(k < 32 ? q[0] : q[1], k % 32));
                BOTH_ROWS {
                    const Number entry = minus_product(minus_product(tile[c][r], v[r], own), q[r], conj(across[c]));
                    if (sends && i == 0 && k == 0) publish(p.slots, outgoing + WIDTH, entry);
                    else if (i >= k) store_uncached(tile_at + k * leading + i, entry);
                }
            }
            if (warp == 2 && p.reflectors) {
                const Index brick = p.first_bricks[p.tiles - 1 - sweep / (2 * WIDTH) + step / 2] + step / 2;
                const Index quarter = 4 * brick + 2 * (sweep / WIDTH % 2) + step % 2;
                BOTH_ROWS p.reflectors[(quarter * WIDTH + sweep % WIDTH) * WIDTH + i] = v[r];
            }
        }
        __syncthreads();
        if (signals) announce(counter, FINISHED);
    }
}
