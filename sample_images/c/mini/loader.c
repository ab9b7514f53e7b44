/* Stands in for glibc's ld.so. It carries what a scanner reads from one, and loads nothing. */

const char default_directories[] =
    "/lib/x86_64-linux-gnu/\0/usr/lib/x86_64-linux-gnu/\0/lib/\0/usr/lib/";
const char banner[] = "ld.so (stand-in) stable release version 2.36.\n";

void _start(void) {
    static const char refusal[] = "This sample image is for scanning: its ld.so is a stand-in.\n";
    long call = 1; /* write, then exit */
    __asm__ volatile("syscall" : "+a"(call) : "D"(2), "S"(refusal), "d"(sizeof refusal - 1) : "rcx", "r11");
    __asm__ volatile("syscall" : : "a"(60), "D"(126));
}
