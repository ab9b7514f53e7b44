/* Asks glibc's loader about each program named on the command line, without running any of them.
   It is linked statically, so it works in an image whose shell is broken. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **programs) {
    setenv("LD_TRACE_LOADED_OBJECTS", "1", 1);
    setenv("LD_WARN", "1", 1);
    for (int i = 1; i < count; i++) {
        int status;
        printf("\n== %s\n", programs[i]);
        fflush(stdout);
        if (fork() == 0) {
            dup2(1, 2);
            execl(programs[i], programs[i], (char *)0);
            _exit(127);
        }
        wait(&status);
        if (status != 0) puts("FAILED");
    }
    return 0;
}
