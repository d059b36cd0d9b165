/* Calls a compiled kernel from C. docs/compile.md has the commands. */
#include <stdio.h>

#include "add.h"

enum { COUNT = 3000, TILE = 1024 };

int main(void) {
    static float a[COUNT], b[COUNT], out[COUNT];
    for (int i = 0; i < COUNT; i++) {
        a[i] = (float)i;
        b[i] = 0.5f;
    }
    int blocks = (COUNT + TILE - 1) / TILE;

    int status = add_launch(blocks, 1, 1, a, b, out, COUNT);
    printf("status %d, out[%d] = %g\n", status, COUNT - 1, out[COUNT - 1]);

    /* Given the lengths, the kernel stops before it leaves a buffer. */
    int refused = add_launch_checked(blocks, 1, 1, a, COUNT, b, COUNT, out, COUNT / 2, COUNT);
    printf("a short buffer is %s\n", refused == TILEJIT_OUT_OF_BOUNDS ? "caught" : "missed");
    return status != 0 || refused != TILEJIT_OUT_OF_BOUNDS;
}
