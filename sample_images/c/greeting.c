/* A library for hello.c. */

const char *greeting(void) { return "hello"; }
