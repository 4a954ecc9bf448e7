// STREAM's triad on every CPU, over as much memory as host/bandwidth takes. Prints the best pass.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    const long count = (768L << 20) / (3 * sizeof(double));
    double *restrict a = malloc(count * sizeof(double));
    double *restrict b = malloc(count * sizeof(double));
    double *restrict c = malloc(count * sizeof(double));
    if (!a || !b || !c) return 1;
#pragma omp parallel for
    for (long i = 0; i < count; i++) a[i] = 0, b[i] = i, c[i] = 2;

    double best = 1e9;
    for (int pass = 0; pass < 10; pass++) {
        double began = omp_get_wtime();
#pragma omp parallel for
        for (long i = 0; i < count; i++) a[i] = b[i] + 3 * c[i];
        double time = omp_get_wtime() - began;
        if (time < best) best = time;
    }
    printf("%f\n", 3 * sizeof(double) * count / best);
    return a[count - 1] != count + 5;
}
