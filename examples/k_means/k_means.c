/* Mini-batch k-means. Each rank draws its own points, and all sum the centres in every step.
 * It knows nothing of autotune. Run it with: mpicc -O2 k_means.c && mpiexec -n 2 ./a.out */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CENTRES = 256, WIDTH = 4096, POINTS = 8, STEPS = 12 };
static float centres[CENTRES][WIDTH], sums[CENTRES][WIDTH], point[WIDTH];
static int members[CENTRES];

static void draw(float *values, int count) {
    for (int i = 0; i < count; i++) values[i] = drand48();
}

static int nearest_centre(void) {
    int nearest = 0;
    float least = INFINITY;
    for (int c = 0; c < CENTRES; c++) {
        float distance = 0;
        for (int i = 0; i < WIDTH; i++)
            distance += (point[i] - centres[c][i]) * (point[i] - centres[c][i]);
        if (distance < least) least = distance, nearest = c;
    }
    return nearest;
}

static void step(void) {
    memset(sums, 0, sizeof sums);
    memset(members, 0, sizeof members);
    for (int p = 0; p < POINTS; p++) {
        draw(point, WIDTH);
        int c = nearest_centre();
        members[c]++;
        for (int i = 0; i < WIDTH; i++) sums[c][i] += point[i];
    }
    MPI_Allreduce(MPI_IN_PLACE, sums, CENTRES * WIDTH, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, members, CENTRES, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int c = 0; c < CENTRES; c++)
        for (int i = 0; members[c] && i < WIDTH; i++)
            centres[c][i] += (sums[c][i] / members[c] - centres[c][i]) / 2;
}

int main(int count, char **words) {
    int rank;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    srand48(rank);
    if (rank == 0) draw((float *)centres, CENTRES * WIDTH);
    MPI_Bcast(centres, CENTRES * WIDTH, MPI_FLOAT, 0, MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int s = 0; s < STEPS; s++) step();
    if (rank == 0) printf("step time: %.1f ms\n", (MPI_Wtime() - start) * 1e3 / STEPS);
    return MPI_Finalize();
}
