// Kernels that print. The host defines MESSAGE_0, MESSAGE_1 and MESSAGE_2 as string literals.

FUNCTION void say(u32 which) {
#if BACKEND_HIP
    printf("%s\n", which == 0 ? MESSAGE_0 : which == 1 ? MESSAGE_1 : MESSAGE_2);
#else
    // OpenCL allows only literals with %s. The formats differ so that no optimiser can fold the
    // three calls into one that chooses its string at run time.
    if (which == 0) printf("%s\n", MESSAGE_0);
    else if (which == 1) printf("%1s\n", MESSAGE_1);
    else printf("%2s\n", MESSAGE_2);
#endif
}

KERNEL messages(u32 first) {
    u32 item = first + get_global_id(0);
    say(item % 3);
    if (item % 3 == 0) say(0);
    say((item + 1) % 3);
    say((item + 2) % 3);
}

KERNEL tagged(u32 first, u32 device, u32 salt) {
    u32 item = first + get_global_id(0);
    printf("@%u item %u holds %08x\n", device, item, (item + salt) * 0x9e3779b1u);
}

// `n` is positive and below 2^15, and `x` is n / 8. What ROCm gets wrong is in printf_defects.cl.
KERNEL formats(i32 n, u64 wide, f32 x) {
    printf("signed %d %i %d\n", n, -n, -2147483647 - 1);
    printf("unsigned %u %o %x %X\n", -n, n, n, n);
    printf("width [%8d] [%-8d] [%08d] [%08d]\n", n, n, n, -n);
    printf("sign [%+d] [%+d]\n", n, -n);
    printf("alternate %#x %#X %#o\n", n, n, n);
    printf("precision [%.7d] [%10.7d] [%-10.7x]\n", n, n, n);
    printf("short %hd %hu\n", (i16)-n, (u16)n);
    printf("long %ld %lu %lx\n", (long)wide, (unsigned long)wide, (unsigned long)wide);
    printf("fixed %f %.3f [%12.4f] [%-12.4f] [%+012.3f]\n", x, -x, x, x, x);
    printf("exponent %e %.2E %g %g\n", 1536.0f, 0.015625f * 8, 0.5f, 1048576.0f * 4);
    printf("character [%c] [%3c] [%-3c]\n", 'a' + n % 26, 'b', 'c');
    printf("string [%s]\n", "farm");
    printf("right [%8s]\n", "farm");
    printf("left [%-8s]\n", "farm");
    printf("cut [%.3s]\n", "farm");
    printf("percent %% %d\n", n);
}
