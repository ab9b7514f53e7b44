/* The entry point of a program built without the C runtime: exit(main(argc, argv)). */

__asm__(".text; .globl _start; _start: mov (%rsp), %rdi; lea 8(%rsp), %rsi;"
        "call main@PLT; mov %eax, %edi; call exit@PLT");
