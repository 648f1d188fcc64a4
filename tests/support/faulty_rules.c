/* faulty_allgather.c, with faults that strike calls under a rules file, by their send count.
 *
 *   SHIM_CRASH_COUNT, SHIM_WRONG_COUNT
 */
#define MPI_Allgather slowed_allgather
#include "faulty_allgather.c"
#undef MPI_Allgather

int MPI_Allgather(const void *send, int send_count, void *send_type, void *receive,
                  int receive_count, void *receive_type, void *comm) {
    bool is_ruled = false;
    for (int at = 0; at < count; at++) is_ruled |= made[at].handle == comm && made[at].is_tuned;
    if (is_ruled && send_count == setting("SHIM_CRASH_COUNT")) raise(SIGKILL);
    int status =
        slowed_allgather(send, send_count, send_type, receive, receive_count, receive_type, comm);
    if (is_ruled && send_count == setting("SHIM_WRONG_COUNT")) *(float *)receive += 1;
    return status;
}
