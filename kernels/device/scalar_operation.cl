// How an operation of scalar.cl is written. The host sets WIDE for 64-bit operands.

#if WIDE
typedef u64 Word;
#else
typedef u32 Word;
#endif

// What an operation may use besides its operands.
typedef struct {
    u32 item;
    // Fresh in each round, and the same for all work-items.
    u32 uniform;
    // LOCAL_WORDS and GLOBAL_WORDS of the group's own.
    LOCAL u32 *local_words;
    GLOBAL u32 *global_words;
} Context;

#define OPERATION(name) FUNCTION Word operation_##name(Context context, Word a, Word b, Word c)

// Operations that are one PTX instruction, whose text names the result %0 and the operands %1 to %3.
#define PTX_OPERATION(name, text)                                   \
    OPERATION(name) {                                               \
        u32 result;                                                 \
        asm(text : "=r"(result) : "r"(a), "r"(b), "r"(c));          \
        return result;                                              \
    }
