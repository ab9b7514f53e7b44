/* Preloaded into any program by real_loader.py. Before main it makes the requested dlopen calls, reports
 * what each one mapped, and exits. It needs no library, exports no symbol and has no thread-local data,
 * so the process loads what it would have loaded without it. */

struct object { unsigned long base; const char *name; };

__attribute__((weak)) void *dlopen(const char *, int);
__attribute__((weak)) char *dlerror(void);
__attribute__((weak)) int dl_iterate_phdr(int (*)(struct object *, unsigned long, void *), void *);

#if defined __x86_64__
enum { READ = 0, WRITE = 1, CLOSE = 3, MMAP = 9, EXIT = 231, OPENAT = 257, READLINKAT = 267 };
/* push %rax; call *%rdx; pop %rcx; ret */
static const unsigned char relay[] = {0x50, 0xff, 0xd2, 0x59, 0xc3};

static long kernel(long number, long a, long b, long c, long d, long e) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
#else
enum { READ = 63, WRITE = 64, CLOSE = 57, MMAP = 222, EXIT = 94, OPENAT = 56, READLINKAT = 78 };
/* stp x29, x30, [sp, -16]!; blr x2; ldp x29, x30, [sp], 16; ret */
static const unsigned relay[] = {0xa9bf7bfd, 0xd63f0040, 0xa8c17bfd, 0xd65f03c0};

static long kernel(long number, long a, long b, long c, long d, long e) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}
#endif

enum { AT_CWD = -100, CREATE_NEW = 0301, LAZY = 1, NOW = 2, GLOBAL = 0x100 };

static long report;
static char requests[1 << 20], real_path[4097];

static long length(const char *text) {
    long count = 0;
    while (text[count]) count++;
    return count;
}

static void record(const char *kind, const char *text) {
    kernel(WRITE, report, (long)kind, 1, 0, 0);
    kernel(WRITE, report, (long)text, length(text) + 1, 0, 0);
}

static int record_object(struct object *object, unsigned long size, void *count) {
    char link[] = "/proc/self/fd/\0\0\0\0\0\0\0";
    const char *name = (*(int *)count)++ ? object->name : "/proc/self/exe";
    long file = kernel(OPENAT, AT_CWD, (long)name, 0, 0, 0);
    if (file < 0) return 0; /* the vDSO */
    char *digit = link + length(link);
    for (long rest = file; rest > 9; rest /= 10) digit++;
    for (long rest = file; rest || !link[14]; rest /= 10) *digit-- = '0' + rest % 10;
    real_path[kernel(READLINKAT, AT_CWD, (long)link, (long)real_path, 4096, 0)] = 0;
    kernel(CLOSE, file, 0, 0, 0, 0);
    record("O", real_path);
    return 0;
}

static void end_step(void) {
    int count = 0;
    if (dl_iterate_phdr) dl_iterate_phdr(record_object, &count);
    record(".", "");
}

__attribute__((constructor)) static void probe(void) {
    report = kernel(OPENAT, AT_CWD, (long)"/dev/probe/report", CREATE_NEW, 0644, 0);
    if (report < 0) return; /* a child that some library's constructor started */
    end_step();

    /* glibc searches on behalf of the object that calls dlopen. Code in no object counts as the program's. */
    char *code = (char *)kernel(MMAP, 0, 4096, 7, 0x22, -1);
    for (unsigned i = 0; i < sizeof relay; i++) code[i] = ((const char *)relay)[i];
    __builtin___clear_cache(code, code + sizeof relay);

    long file = kernel(OPENAT, AT_CWD, (long)"/dev/probe/requests", 0, 0, 0);
    kernel(READ, file, (long)requests, sizeof requests - 1, 0, 0);
    for (char *request = requests; *request; request += length(request) + 1) {
        int mode = (request[0] == 'g' ? GLOBAL : 0) | (request[1] == 'l' ? LAZY : NOW);
        if (!dlopen) {
            record("U", "");
            break;
        }
        if (!((void *(*)(char *, int, void *))code)(request + 2, mode, dlopen)) record("E", dlerror());
        end_step();
    }
    kernel(EXIT, 0, 0, 0, 0, 0);
}
