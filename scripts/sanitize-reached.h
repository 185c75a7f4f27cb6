/* scripts/sanitize compiles this into every kernel, to prove that the tests run each one. When a test first
   calls a function of the kernel, it creates a file beside the kernel's C file. Importing does not count. */

#include <Python.h>
#include <fcntl.h>

#define HOOK __attribute__((no_instrument_function, visibility("hidden")))

HOOK void __cyg_profile_func_enter(void *function, void *caller) {
    static int is_reached;
    if (!is_reached && getenv("PYTEST_CURRENT_TEST")) {
        int saved = errno, marker = open(SANITIZED_TREE "/" __BASE_FILE__ ".reached", O_CREAT | O_WRONLY, 0666);
        is_reached = marker >= 0 && close(marker) == 0;
        errno = saved;
    }
}

HOOK void __cyg_profile_func_exit(void *function, void *caller) {}
