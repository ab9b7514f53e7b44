/* Stands in for CPython: exports what the modules need, and opens its arguments in order. */
#include "../declarations.h"
#include "start.h"

void Py_Initialize(void) {}
void *PyModule_Create2(struct module *module, int abi) { return module; }
void *PyLong_FromLong(long value) { return 0; }
void *PyUnicode_FromString(const char *text) { return 0; }

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        if (!dlopen(arguments[i], RTLD_NOW)) {
            dprintf(2, "%s\n", dlerror());
            return 1;
        }
    }
    return 0;
}
