/* The little of libc and of CPython's stable ABI that the samples use.
 * Declared here so that they compile with no headers, and for any Python 3. */

#define RTLD_NOW 2
void *dlopen(const char *name, int flags);
void *dlsym(void *handle, const char *name);
char *dlerror(void);
char *getenv(const char *name);
char *strchr(const char *text, int character);
char *strstr(const char *text, const char *part);
int strcmp(const char *left, const char *right);
int snprintf(char *buffer, unsigned long size, const char *format, ...);
int dprintf(int descriptor, const char *format, ...);
void exit(int status);

struct method { const char *name; void *(*call)(void *, void *); int flags; const char *doc; };
struct module {
    long references; void *base[4];
    const char *name, *doc; long size; struct method *methods; void *hooks[4];
};
void *PyModule_Create2(struct module *module, int abi);
void *PyLong_FromLong(long value);
void *PyUnicode_FromString(const char *text);

/* Define the extension module NAME, with one function that takes no arguments. */
#define PYTHON_MODULE(NAME, FUNCTION) PYTHON_MODULE_(NAME, FUNCTION)
#define PYTHON_MODULE_(NAME, FUNCTION) \
    static struct method methods[] = {{#FUNCTION, FUNCTION, 4}, {0}}; \
    static struct module module = {1, {0}, #NAME, 0, -1, methods}; \
    void *PyInit_##NAME(void) { return PyModule_Create2(&module, 3); }
