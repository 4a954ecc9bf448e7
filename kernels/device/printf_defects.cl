// Calls that some of ROCm's releases format wrongly. Each is written so that such a runtime reads
// nothing beyond its message.

KERNEL string_width(i32 n) { printf("[%8s] %d %d\n", "farm", n, n + 1); }

KERNEL several_strings(i32 n) { printf("[%s] [%s] %d\n", "farm", "field", n); }

KERNEL blank_flag(i32 n) { printf("[% d]\n", n); }

KERNEL trailing_percent(i32 n) { printf("%d%%\n", n); }
