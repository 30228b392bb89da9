// The checks of stacks of small matrices, from the input and the stored result alone. Each thread takes a
// row. backends/sweeps.py names the figures, and backends/cpu/sweeps.py has the same formulas in NumPy.

typedef Team<LONGER> Rows;

__device__ inline double relative(double error, double size) { return error == 0 && size < INFINITE ? 0 : error / size; }

__device__ inline bool is_extreme(const Arguments& given, double size) {
    return !(size <= given.extreme) || (size > 0 && size * given.extreme < 1);
}

struct Scan {
    double peak, norm, spread;
    bool is_odd;
};

// Whether only one triangle has entries, which may be half of a symmetric matrix.
template <class Entries> __device__ bool is_one_triangle(const Rows& team, const Entries& a) {
    if (M != N) return false;
    bool below = false, above = false;
    EACH(j, N) {
        bool is_set = !(real(a(team.lane, j)) == 0 && imaginary(a(team.lane, j)) == 0);
        below |= is_set && j < team.lane;
        above |= is_set && j > team.lane;
    }
    double both = team.sum(below + 128 * above);
    return both > 0 && (both < 128 || int(both) % 128 == 0);
}

// `spread` is of the rows of a Hermitian matrix, or else of the rows and the columns.
template <bool HERMITIAN> __device__ Scan scan(const Rows& team, const Arguments& given, const Matrix& a) {
    double of_row = 0, of_column = 0, squares = 0, gaps = 0;
    if (team.lane < M) EACH(j, N) {
        of_row = larger(of_row, modulus(a(team.lane, j)));
        squares += square(a(team.lane, j));
    }
    if (!HERMITIAN && team.lane < N) EACH(i, M) of_column = larger(of_column, modulus(a(i, team.lane)));
    Scan found;
    found.peak = team.most(of_row);
    found.norm = sqrt(team.sum(squares));
    if (HERMITIAN) {
        const double* peaks = team.gathered(of_row);
        double allowed = given.asymmetry * given.asymmetry * of_row;
        EACH(j, N) gaps += !(square(a(team.lane, j) - conjugate(a(j, team.lane))) <= allowed * peaks[j]);
        of_row = fmax(modulus(a(team.lane, team.lane)), of_row * (of_row / found.peak));
    }
    found.spread = team.most(fmax(of_row > 0 ? found.peak / of_row : 1, of_column > 0 ? found.peak / of_column : 1));
    bool is_misfit = HERMITIAN ? team.sum(gaps) > 0 : false;
    found.is_odd = is_one_triangle(team, a) | is_misfit | is_extreme(given, found.peak);
    return found;
}

// ‖QᴴQ − I‖_F / √K of the K columns of Q, or of its rows.
template <int LENGTH, bool OF_ROWS> __device__ double orthogonality(const Rows& team, const Matrix& q) {
    double squares = 0;
    if (team.lane < K) EACH(j, K) {
        Number sum = Number(-double(j == team.lane));
        EACH(i, LENGTH) sum = sum + (OF_ROWS ? conjugate(q(team.lane, i)) * q(j, i) : conjugate(q(i, team.lane)) * q(i, j));
        squares += square(sum);
    }
    return sqrt(team.sum(squares) / K);
}

#if defined(SOLVE) || defined(INVERSE)
__device__ inline bool is_badly_scaled(const Rows& team, const Arguments& given, const Equilibrated& scales) {
    return team.sum(is_extreme(given, scales.peak) || is_extreme(given, scales.columns[team.lane])) > 0;
}
#endif

#ifdef SOLVE
#if !IS_FUSED
// Of the equilibrated matrix in the 1-norm, given A and the inverse that the libraries found.
KERNEL condition(Arguments given) {
    Rows team(given);
    Equilibrated scales = equilibrated(team, team.of(given.stacks[0]));
    Matrix inverse = team.of(given.stacks[1]);
    double norm = team.most(scales.column_sum), sum = 0;
    EACH(i, N) sum += modulus(inverse(i, team.lane)) / scales.columns[i];
    double found = norm * team.most(sum / scales.rows[team.lane]);
    if (team.is_live && team.lane == 0) given.conditions[team.member] = found;
}
#endif

KERNEL judge_solution(Arguments given) {
    Rows team(given);
    __shared__ Number slots[Rows::MOST][N];
    Square a = staged(team, given.stacks[0]);
    Matrix b = team.of(given.stacks[1]), x = team.of(given.stacks[2]);
    Equilibrated scales = equilibrated(team, a);
    bool is_odd = is_badly_scaled(team, given, scales) | is_one_triangle(team, a);
    double row = scales.rows[team.lane], sum = 0, error = 0;
    EACH(j, N) sum += modulus(a(team.lane, j)) * row * scales.columns[j];
    double norm = team.most(sum);
    EACH(column, given.columns) {
        Number residual = b(team.lane, column);
        const Number* solution = team.share(slots, x(team.lane, column));
        double of_b = modulus(residual), of_x = team.most(modulus(solution[team.lane]) / scales.columns[team.lane]);
        EACH(j, N) residual = residual - a(team.lane, j) * solution[j];
        is_odd |= is_extreme(given, team.most(of_b));
        double size = norm * of_x + team.most(of_b * row);
        error = larger(error, relative(team.most(modulus(residual) * row), size));
        team.report(given, 4 + column, sqrt(team.sum(square(residual))));
    }
    double condition = given.conditions[team.member];
    team.report(given, 0, is_odd);
    team.report(given, 1, error);
    team.report(given, 2, condition);
    team.report(given, 3, (4 * error + given.epsilon) * condition);
}
#endif

#ifdef INVERSE
KERNEL judge_inverse(Arguments given) {
    Rows team(given);
    Square a = staged(team, given.stacks[0]);
    Matrix x = team.of(given.stacks[1]);
    Equilibrated scales = equilibrated(team, a);
    bool is_odd = is_badly_scaled(team, given, scales) | is_one_triangle(team, a);
    int own = team.lane;
    double gaps = 0, of_m = 0, of_y = 0, column_of_y = 0, column_of_a = 0, column_of_x = 0;
    EACH(j, N) {
        Number sum = 0;
        EACH(k, N) sum = sum + a(own, k) * x(k, j);
        gaps += square(sum * (scales.rows[own] / scales.rows[j]) - Number(j == own));
        of_m += square(a(own, j) * (scales.rows[own] * scales.columns[j]));
        double size = modulus(x(j, own)), scaled = size / (scales.columns[j] * scales.rows[own]);
        of_y += scaled * scaled;
        column_of_y += scaled;
        column_of_x += size;
        column_of_a += modulus(a(j, own));
    }
    double gap = sqrt(team.sum(gaps)), norm = sqrt(team.sum(of_m) / N);
    team.report(given, 0, is_odd);
    team.report(given, 1, relative(gap, norm * sqrt(team.sum(of_y))));
    norm = team.most(scales.column_sum);
    team.report(given, 2, norm * team.most(column_of_y));
    team.report(given, 3, 4 * gap + given.epsilon);
    norm = team.most(column_of_a);
    team.report(given, 4, norm * team.most(column_of_x));
}
#endif

#ifdef CHOLESKY
KERNEL judge_cholesky(Arguments given) {
    Rows team(given);
    Matrix a = team.of(given.stacks[0]), lower = team.of(given.stacks[1]);
    Scan found = scan<true>(team, given, a);
    double squares = 0, root = real(lower(team.lane, team.lane));
    EACH(j, N) {
        Number gap = a(team.lane, j);
        EACH(k, N) gap = gap - lower(team.lane, k) * conjugate(lower(j, k));
        squares += square(gap);
    }
    team.report(given, 0, found.is_odd);
    team.report(given, 1, relative(sqrt(team.sum(squares)), found.norm));
    team.report(given, 2, team.most(found.peak / (root * root)));
    team.report(given, 3, 2 * team.sum(log(root)));
}
#endif

// Uneven rows make a member odd only if it has a value that is small enough to have lost digits to them.
__device__ inline bool is_swamped(const Arguments& given, const Scan& found, double smallest, double largest) {
    return found.spread > given.spread && given.epsilon * largest * given.spread > smallest;
}

#ifdef EIGH
KERNEL judge_eigenpairs(Arguments given) {
    Rows team(given);
    Matrix a = team.of(given.stacks[0]), w = team.of(given.stacks[1]), v = team.of(given.stacks[2]);
    Scan found = scan<true>(team, given, a);
    double squares = 0, largest = 0, smallest = INFINITE;
    EACH(j, N) {
        Number gap = v(team.lane, j) * -w.value(j);
        EACH(k, N) gap = gap + a(team.lane, k) * v(k, j);
        squares += square(gap);
        largest = fmax(largest, fabs(w.value(j)));
        smallest = fmin(smallest, fabs(w.value(j)));
    }
    double error = sqrt(team.sum(squares));
    team.report(given, 0, found.is_odd || is_swamped(given, found, smallest, largest));
    team.report(given, 1, relative(error, found.norm));
    team.report(given, 2, orthogonality<N, false>(team, v));
    team.report(given, 3, 2 * (error + given.epsilon * largest));
}
#endif

#ifdef SVD
KERNEL judge_triplets(Arguments given) {
    Rows team(given);
    Matrix a = team.of(given.stacks[0]), u = team.of(given.stacks[1]);
    Matrix s = team.of(given.stacks[2]), vh = team.of(given.stacks[3]);
    Scan found = scan<false>(team, given, a);
    double squares = 0, largest = s.value(0), smallest = s.value(K - 1), rank = 0;
    if (team.lane < M) EACH(j, N) {
        Number gap = a(team.lane, j);
        EACH(k, K) gap = gap - u(team.lane, k) * s.value(k) * vh(k, j);
        squares += square(gap);
    }
    EACH(k, K) rank += s.value(k) > LONGER * given.epsilon * largest;
    double error = sqrt(team.sum(squares)), of_u = orthogonality<M, false>(team, u);
    double of_v = orthogonality<N, true>(team, vh);
    team.report(given, 0, found.is_odd || is_swamped(given, found, smallest, largest));
    team.report(given, 1, relative(error, found.norm));
    team.report(given, 2, of_u);
    team.report(given, 3, of_v);
    team.report(given, 4, largest * (of_u + of_v) * sqrt(double(K)) + 2 * (error + given.epsilon * largest));
    team.report(given, 5, largest / smallest);
    team.report(given, 6, rank);
    team.report(given, 7, largest);
    team.report(given, 8, found.norm);
}
#endif

#define MOST_LIMITS 6

struct Verdict {
    const double* figures;
    unsigned long long* summary;  // The worst of each figure, and then the number of members that failed.
    Index* failed;
    Index members, count;
    double limits[MOST_LIMITS];
};

// The bits of numbers that are not negative have the same order as they do.
KERNEL verdict(Verdict given) {
    double worst[MOST_LIMITS] = {};
    for (Index at = Index(blockIdx.x) * blockDim.x + threadIdx.x; at < given.members; at += gridDim.x * blockDim.x) {
        double own[MOST_LIMITS];
        bool passes = true;
        UNROLLED EACH(k, MOST_LIMITS) {
            own[k] = k < given.count ? given.figures[k * given.members + at] : 0;
            passes &= own[k] <= given.limits[k];
        }
        if (!passes) given.failed[atomicAdd(given.summary + MOST_LIMITS, 1ull)] = at;
        UNROLLED EACH(k, MOST_LIMITS) worst[k] = passes ? fmax(worst[k], own[k]) : worst[k];
    }
    UNROLLED EACH(k, MOST_LIMITS) {
        for (int gap = 16; gap; gap /= 2) worst[k] = fmax(worst[k], __shfl_xor_sync(ALL_LANES, worst[k], gap));
        if (threadIdx.x % 32 == 0 && worst[k] > 0) atomicMax(given.summary + k, __double_as_longlong(worst[k]));
    }
}
