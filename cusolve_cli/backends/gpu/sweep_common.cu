// What the kernels for stacks of small matrices share. They are compiled for one shape and dtype, which the
// macros M, N, IS_COMPLEX and IS_SINGLE give, and they compute in double.
// A block works on several members, with a few threads for each. Every thread must reach every barrier, so
// those past the end of the stack repeat its last member, and store nothing.

typedef long long Index;

#define K (M < N ? M : N)
#define LONGER (M < N ? N : M)
#define EACH(i, count) for (int i = 0; i < (count); i++)
#define UNROLLED _Pragma("unroll")
#define INFINITE __longlong_as_double(0x7ff0000000000000LL)
#define ALL_LANES 0xffffffffu
#define KERNEL extern "C" __global__ void __launch_bounds__(128)

#if IS_COMPLEX
struct Number {
    double re, im;
    Number() = default;
    __device__ Number(double x, double y = 0) : re(x), im(y) {}
};
__device__ inline Number operator+(Number a, Number b) { return Number(a.re + b.re, a.im + b.im); }
__device__ inline Number operator-(Number a, Number b) { return Number(a.re - b.re, a.im - b.im); }
__device__ inline Number operator*(Number a, double b) { return Number(a.re * b, a.im * b); }
__device__ inline Number operator*(Number a, Number b) {
    return Number(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}
__device__ inline Number conjugate(Number a) { return Number(a.re, -a.im); }
__device__ inline double real(Number a) { return a.re; }
__device__ inline double imaginary(Number a) { return a.im; }
__device__ inline double square(Number a) { return a.re * a.re + a.im * a.im; }
__device__ inline double modulus(Number a) { return hypot(a.re, a.im); }
__device__ inline Number inverse(Number a) { return conjugate(a) * (1 / square(a)); }
#else
typedef double Number;
__device__ inline double conjugate(double a) { return a; }
__device__ inline double real(double a) { return a; }
__device__ inline double imaginary(double a) { return 0; }
__device__ inline double square(double a) { return a * a; }
__device__ inline double modulus(double a) { return fabs(a); }
__device__ inline double inverse(double a) { return 1 / a; }
#endif

#if IS_SINGLE
typedef float Stored;
// CuPy compiles with -ftz, under which a plain cast would turn subnormal floats into zeros.
__device__ inline double widened(float x) {
    double y;
    asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x));
    return y;
}
#else
typedef double Stored;
__device__ inline double widened(double x) { return x; }
#endif

// Steps count real numbers. Values, such as eigenvalues, are real whatever the matrices are.
struct Stack {
    Stored* data;
    Index member, row, column;
};

struct Matrix {
    Stored* data;
    Index row, column;
    bool is_live;

    __device__ Number operator()(int i, int j) const {
        const Stored* at = data + i * row + j * column;
#if IS_COMPLEX
        return Number(widened(at[0]), widened(at[1]));
#else
        return widened(at[0]);
#endif
    }
    __device__ double value(int i) const { return widened(data[i * row]); }
    __device__ void set(int i, int j, Number z) const {
        if (!is_live) return;
        data[i * row + j * column] = real(z);
        if (IS_COMPLEX) data[i * row + j * column + 1] = imaginary(z);
    }
    __device__ void set_value(int i, double x) const {
        if (is_live) data[i * row] = x;
    }
};

// Every kernel takes this, and uses the fields that it needs.
struct Arguments {
    Stack stacks[4];
    double *figures, *conditions;
    Index members, columns;
    double epsilon, extreme, asymmetry, spread;
};

// NaN wins.
__device__ inline double larger(double a, double b) { return b > a || b != b ? b : a; }

// The threads of one member.
template <int THREADS> struct Team {
    static const int MOST = 128 / THREADS;
    static const bool IS_IN_A_WARP = THREADS <= 32 && (THREADS & (THREADS - 1)) == 0;
    int lane, seat;
    Index member;
    bool is_live;

    __device__ Team(const Arguments& given) : lane(threadIdx.x % THREADS), seat(threadIdx.x / THREADS) {
        member = Index(blockIdx.x) * (blockDim.x / THREADS) + seat;
        is_live = member < given.members;
        if (!is_live) member = given.members - 1;
    }
    __device__ Matrix of(const Stack& stack) const {
        return Matrix{stack.data + member * stack.member, stack.row, stack.column, is_live};
    }
    __device__ void wait() const { IS_IN_A_WARP ? __syncwarp() : __syncthreads(); }
    // Each thread puts its value in the slots, which it then may read.
    template <class T> __device__ const T* share(T (*slots)[THREADS], T value) const {
        wait();
        slots[seat][lane] = value;
        wait();
        return slots[seat];
    }
    __device__ const double* gathered(double value) const {
        __shared__ double slots[MOST][THREADS];
        return share(slots, value);
    }
    __device__ double sum(double value) const {
        if (IS_IN_A_WARP) {
            UNROLLED for (int gap = THREADS / 2; gap; gap /= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
            return value;
        }
        const double* all = gathered(value);
        double total = 0;
        EACH(i, THREADS) total += all[i];
        return total;
    }
    __device__ double most(double value) const {
        if (IS_IN_A_WARP) {
            UNROLLED for (int gap = THREADS / 2; gap; gap /= 2)
                value = larger(value, __shfl_xor_sync(ALL_LANES, value, gap));
            return value;
        }
        const double* all = gathered(value);
        double best = all[0];
        EACH(i, THREADS) best = larger(best, all[i]);
        return best;
    }
    __device__ void report(const Arguments& given, Index figure, double value) const {
        if (is_live && lane == 0) given.figures[figure * given.members + member] = value;
    }
};

// The power of two that brings a size into [1/2, 1). It is 1 for zero, and for sizes that are odd anyway.
__device__ inline double unit_scale(double size) {
    Index exponent = __double_as_longlong(size) >> 52;
    return exponent < 2 || exponent > 2042 ? 1 : __longlong_as_double((2045 - exponent) << 52);
}

#if defined(SOLVE) || defined(INVERSE)
#if IS_FUSED
// A member in shared memory, where its rows are as quick to read as its columns. MEMBERS fit in a block.
struct Square {
    Number (*rows)[N | 1];
    __device__ Number operator()(int i, int j) const { return rows[i][j]; }
};

__device__ inline Square staged(const Team<N>& team, const Stack& stack) {
    __shared__ Number members[MEMBERS][N][N | 1];
    Matrix a = team.of(stack);
    bool by_rows = a.column <= a.row;
    UNROLLED EACH(k, N) {
        int i = by_rows ? k : team.lane, j = by_rows ? team.lane : k;
        members[team.seat][i][j] = a(i, j);
    }
    team.wait();
    return Square{members[team.seat]};
}
#else
typedef Matrix Square;

__device__ inline Square staged(const Team<N>& team, const Stack& stack) { return team.of(stack); }
#endif

// Each row's peak is brought near 1, and then each column's.
struct Equilibrated {
    const double *rows, *columns;
    double peak, column_sum;  // Of this thread's own row of A, and of its column of the scaled matrix.
};

__device__ inline Equilibrated equilibrated(const Team<N>& team, const Square& a) {
    __shared__ double row_slots[Team<N>::MOST][N], column_slots[Team<N>::MOST][N];
    Equilibrated found;
    found.peak = 0;
    EACH(j, N) found.peak = larger(found.peak, modulus(a(team.lane, j)));
    found.rows = team.share(row_slots, unit_scale(found.peak));
    double peak = 0, sum = 0;
    EACH(i, N) {
        double size = modulus(a(i, team.lane)) * found.rows[i];
        peak = fmax(peak, size);
        sum += size;
    }
    found.columns = team.share(column_slots, unit_scale(peak));
    found.column_sum = sum * unit_scale(peak);
    return found;
}
#endif
