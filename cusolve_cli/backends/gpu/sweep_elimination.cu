// Elimination on stacks of small square matrices. Each thread keeps one row in its registers. The row turns
// left by one place in each step, so that no register is chosen by a variable.

#if defined(SOLVE) || defined(INVERSE)
// Gauss and Jordan's inverse Y of the equilibrated matrix, with partial pivoting. A thread ends with row
// `own` of it, and Y[own][order[k]] is row[k].
struct Inverse {
    Number row[N];
    int own;
    const int* order;
};

__device__ __forceinline__ void invert(const Team<N>& team, const Square& a, const Equilibrated& scales, Inverse& y) {
    __shared__ float sizes[Team<N>::MOST][N];
    __shared__ Number pivot_rows[Team<N>::MOST][N];
    __shared__ int orders[Team<N>::MOST][N];
    Number* pivot_row = pivot_rows[team.seat];
    UNROLLED EACH(j, N) y.row[j] = a(team.lane, j) * scales.rows[team.lane] * scales.columns[j];
    y.own = -1;
    y.order = orders[team.seat];
#pragma unroll 1
    EACH(k, N) {
        // A NaN counts as zero, so that every step has a pivot.
        sizes[team.seat][team.lane] = y.own < 0 ? fmax(fabs(real(y.row[0])) + fabs(imaginary(y.row[0])), 0.) : -1;
        team.wait();
        int pivot = 0;
        float best = -1;
        UNROLLED EACH(i, N) {
            float size = sizes[team.seat][i];
            pivot = size > best ? i : pivot;
            best = fmaxf(best, size);
        }
        bool is_mine = pivot == team.lane;
        Number factor = y.row[0];
        if (is_mine) {
            Number over = inverse(factor);
            UNROLLED EACH(j, N) pivot_row[j] = y.row[j] = j + 1 < N ? y.row[(j + 1) % N] * over : over;
            orders[team.seat][y.own = k] = pivot;
        }
        team.wait();
        if (!is_mine) UNROLLED EACH(j, N) y.row[j] = (j + 1 < N ? y.row[(j + 1) % N] : Number(0)) - factor * pivot_row[j];
    }
}
#endif

#ifdef SOLVE
KERNEL solve(Arguments given) {
    __shared__ Number residual_slots[Team<N>::MOST][N], solutions[Team<N>::MOST][N];
    Team<N> team(given);
    Square a = staged(team, given.stacks[0]);
    Matrix b = team.of(given.stacks[1]), x = team.of(given.stacks[2]);
    Equilibrated scales = equilibrated(team, a);
    Inverse y;
    invert(team, a, scales, y);

    // An inverse is not backward stable, and two steps of refinement make it so.
    EACH(column, given.columns) {
        Number mine = 0, residual = b(team.lane, column);
#pragma unroll 1
        EACH(step, 3) {
            const Number* residuals = team.share(residual_slots, residual * scales.rows[team.lane]);
            Number change = 0;
            UNROLLED EACH(k, N) change = change + y.row[k] * residuals[y.order[k]];
            solutions[team.seat][y.own] = mine = mine + change * scales.columns[y.own];
            if (step == 2) break;
            team.wait();
            residual = b(team.lane, column);
            EACH(j, N) residual = residual - a(team.lane, j) * solutions[team.seat][j];
        }
        x.set(y.own, column, mine);
    }

    // A is done with, so its place takes the inverse's moduli, for the sums of their columns.
    UNROLLED EACH(k, N) a.rows[team.lane][k] = modulus(y.row[k]);
    team.wait();
    double norm = team.most(scales.column_sum), sum = 0;
    EACH(i, N) sum += real(a(i, team.lane));
    double condition = norm * team.most(sum);
    if (team.is_live && team.lane == 0) given.conditions[team.member] = condition;
}
#endif

#ifdef INVERSE
KERNEL inverse_of(Arguments given) {
    Team<N> team(given);
    Square a = staged(team, given.stacks[0]);
    Matrix x = team.of(given.stacks[1]);
    Equilibrated scales = equilibrated(team, a);
    Inverse y;
    invert(team, a, scales, y);
    UNROLLED EACH(k, N) x.set(y.own, y.order[k], y.row[k] * scales.columns[y.own] * scales.rows[y.order[k]]);
}
#endif

#ifdef CHOLESKY
// A pivot that is not positive leaves NaN.
KERNEL cholesky(Arguments given) {
    __shared__ Number column_slots[Team<N>::MOST][N];
    Team<N> team(given);
    Matrix a = team.of(given.stacks[0]), lower = team.of(given.stacks[1]);
    Number row[N];
    UNROLLED EACH(j, N) row[j] = a(team.lane, j);
#pragma unroll 1
    EACH(k, N) {
        const Number* column = team.share(column_slots, row[0]);
        double root = sqrt(real(column[k]));
        Number entry = row[0] * (1 / root), factor = entry * (1 / root);
        lower.set(team.lane, k, team.lane > k ? entry : Number(team.lane == k ? root : 0));
        UNROLLED EACH(j, N - 1) row[j] = row[j + 1] - factor * conjugate(column[min(k + 1 + j, N - 1)]);
    }
}
#endif
