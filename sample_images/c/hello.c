/* A program that needs one library of its own. */

int puts(const char *text);
const char *greeting(void);

int main(void) { return puts(greeting()) < 0; }
