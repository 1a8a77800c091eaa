/* The matrix product behind dense convolutions, Winograd's, and attention.
 *
 * The right operand is packed as panels of a few vectors of columns, each [depth][columns], the wider panels first.
 * packing.py does the same in Python. */
#pragma once
#include "layers.h"

#define PANEL_VECTORS (REGISTERS == 32 ? 4 : 3)

INLINE long panel_count(long columns) { return divide_up(columns / LANES, PANEL_VECTORS); }

INLINE long panel_start(long columns, long panel) {
    const long vectors = columns / LANES, panels = panel_count(columns);
    return (panel * (vectors / panels) + MIN(panel, vectors % panels)) * LANES;
}

/* A row of the left operand is a pixel's window: `segments` runs of `length` floats. Segment s of row i starts at
 * pixels[s * table_step + i] + offset + s * offset_step. Neither borders nor strides need a copy that way. */
typedef struct {
    const float *const *pixels;
    long rows, segments, length, table_step, offset, offset_step;
    const float *weights, *next_weights; /* the latter, if any, are fetched while the last panel is in use */
    long columns, from, to;              /* all that are packed, and those to compute, which are whole panels */
    float *out;                          /* this and the rest point at column 0 */
    long pitch;
    const float *bias, *addend; /* these two and the epilogue may be null */
    const Epilogue *epilogue;
    uintptr_t next_input; /* what the next product reads, to be fetched meanwhile; it need not be a valid address */
    long next_input_bytes;
    long channel; /* of column 0, in the epilogue's scale and shift */
} Product;

void multiply(const Product *);
void multiply_int8(const Product *, long format);
