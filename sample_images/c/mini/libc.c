/* Stands in for libc.so.6: the names that the other samples use, with no behaviour. */

const char banner[] = "GNU C Library (stand-in) stable release version 2.36.\n";

#define EMPTY(name) void name(void) {}
EMPTY(dlopen) EMPTY(dlsym) EMPTY(dlerror) EMPTY(getenv) EMPTY(exit)
EMPTY(strchr) EMPTY(strstr) EMPTY(strcmp) EMPTY(snprintf) EMPTY(dprintf)
