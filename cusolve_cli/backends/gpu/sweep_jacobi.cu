// One-sided Jacobi on stacks of small matrices, in shared memory. Each thread rotates one pair of columns
// at a time, until all are orthogonal. MEMBERS is how many matrices a block holds.

#define PAIRS ((K + 1) / 2)
#define MOST_SWEEPS 30
typedef Team<PAIRS> Pairs;

// The columns have LENGTH entries. The first LONGER decide the rotations, and the others only follow them.
template <int LENGTH, int STRIDE> __device__ void orthogonalize(const Pairs& team, Number (*columns)[STRIDE]) {
    const int LAST = 2 * PAIRS - 1;
    const double tolerance = IS_SINGLE ? 1e-18 : 2e-32 * (LONGER + 4);  // Of a squared cosine.
    EACH(sweep, MOST_SWEEPS) {
        bool has_turned = false;
        EACH(round, LAST) {
            __syncthreads();
            // As in a tournament: the last column stays, and the others go round.
            int p = (round + team.lane) % LAST, q = team.lane ? (round + LAST - team.lane) % LAST : LAST;
            if (q >= K) continue;
            double of_p = 0, of_q = 0;
            Number product = 0;
            EACH(i, LONGER) {
                Number u = columns[p][i], v = columns[q][i];
                of_p += square(u);
                of_q += square(v);
                product = product + conjugate(u) * v;
            }
            if (!(square(product) > tolerance * of_p * of_q)) continue;
            has_turned = true;
            double half_gap = (of_q - of_p) / 2;
            double over = 1 / (half_gap + copysign(sqrt(half_gap * half_gap + square(product)), half_gap));
            double cosine = rsqrt(1 + square(product) * over * over);
            Number sine = product * (over * cosine);
            EACH(i, LENGTH) {
                Number u = columns[p][i], v = columns[q][i];
                columns[p][i] = u * cosine - conjugate(sine) * v;
                columns[q][i] = sine * u + v * cosine;
            }
        }
        if (!__syncthreads_or(has_turned)) return;
    }
}

__device__ inline double length_of(const Number* column, int count) {
    double squares = 0;
    EACH(i, count) squares += square(column[i]);
    return sqrt(squares);
}

// The first entry that is within 0.9 of the largest.
__device__ inline int leading_entry(const Number* column, int count) {
    double most = 0;
    EACH(i, count) most = fmax(most, square(column[i]));
    EACH(i, count) if (square(column[i]) >= 0.81 * most) return i;
    return 0;
}

__device__ inline Number turn_for(Number entry) { return conjugate(entry) * (1 / modulus(entry)); }

// Where a value stands in ascending order. Of equal ones the first comes first.
__device__ inline int place_of(const double* values, int own) {
    int place = 0;
    EACH(j, K) place += values[j] < values[own] || (values[j] == values[own] && j < own);
    return place;
}

#define OWN_COLUMNS(j) for (int j = team.lane; j < K; j += PAIRS)

#ifdef EIGH
// With twice its norm added, a Hermitian matrix is definite, and its left singular vectors are eigenvectors.
KERNEL eigh(Arguments given) {
    __shared__ Number all_columns[MEMBERS][N][N | 1];
    __shared__ double all_values[MEMBERS][N];
    Pairs team(given);
    Matrix a = team.of(given.stacks[0]), w = team.of(given.stacks[1]), v = team.of(given.stacks[2]);
    auto columns = all_columns[team.seat];
    double *values = all_values[team.seat], most = 0, squares = 0;
    OWN_COLUMNS(j) {
        double sum = 0;
        EACH(i, N) {
            columns[j][i] = conjugate(a(j, i));
            sum += modulus(columns[j][i]);
            squares += square(columns[j][i]);
        }
        most = fmax(most, sum);
    }
    double norm = team.most(most);
    norm = fmin(norm, sqrt(team.sum(squares)));
    double scale = unit_scale(norm), shift = norm > 0 ? 2 * norm * scale : 1;
    OWN_COLUMNS(j) EACH(i, N) columns[j][i] = i == j ? real(columns[j][i]) * scale + shift : columns[j][i] * scale;
    orthogonalize<N>(team, columns);
    OWN_COLUMNS(j) {
        Number* column = columns[j];
        int first = leading_entry(column, N);
        Number factor = turn_for(column[first]) * (1 / length_of(column, N));
        EACH(i, N) column[i] = column[i] * factor;
        column[first] = real(column[first]);
        values[j] = 0;  // Rayleigh's quotient has none of the shift's rounding.
        EACH(i, N) {
            Number image = 0;
            EACH(k, N) image = image + a(i, k) * column[k];
            values[j] += real(conjugate(column[i]) * image);
        }
    }
    __syncthreads();
    OWN_COLUMNS(j) {
        int place = place_of(values, j);
        w.set_value(place, values[j]);
        EACH(i, N) v.set(i, place, columns[j][i]);
    }
}
#endif

#ifdef SVD
// The columns are those of A, or of its adjoint if A is wide, over those of the identity.
KERNEL svd(Arguments given) {
    __shared__ Number all_columns[MEMBERS][K][(LONGER + K) | 1];
    __shared__ double all_values[MEMBERS][K];
    Pairs team(given);
    Matrix a = team.of(given.stacks[0]), u = team.of(given.stacks[1]);
    Matrix s = team.of(given.stacks[2]), vh = team.of(given.stacks[3]);
    auto columns = all_columns[team.seat];
    double *values = all_values[team.seat], most = 0;
    OWN_COLUMNS(j) {
        EACH(i, LONGER) most = fmax(most, modulus(columns[j][i] = M < N ? conjugate(a(j, i)) : a(i, j)));
        EACH(i, K) columns[j][LONGER + i] = Number(i == j);
    }
    double scale = unit_scale(team.most(most));
    OWN_COLUMNS(j) EACH(i, LONGER) columns[j][i] = columns[j][i] * scale;
    orthogonalize<LONGER + K>(team, columns);
    OWN_COLUMNS(j) {
        double length = length_of(columns[j], LONGER);
        EACH(i, LONGER) columns[j][i] = columns[j][i] * (1 / length);
        values[j] = -length / scale;
    }
    __syncthreads();
    OWN_COLUMNS(j) {
        const Number *left = columns[j] + (M < N ? LONGER : 0), *right = columns[j] + (M < N ? 0 : LONGER);
        int place = place_of(values, j), first = leading_entry(right, N);
        Number turn = turn_for(right[first]);
        s.set_value(place, -values[j]);
        EACH(i, M) u.set(i, place, left[i] * turn);
        EACH(i, N) vh.set(place, i, i == first ? Number(modulus(right[i])) : conjugate(right[i] * turn));
    }
}
#endif
