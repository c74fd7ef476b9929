/* Whole numbers as spreadsheets write them back. */
#pragma once

#include "base/parse.h"

/*
 * Takes 1048576, 1,048,576, 1.048.576, 1048576,00 and 1.048576E+06. Gives NULL, or else what is
 * wrong with the cell. The file's separator of cells tells whether a comma can be a decimal one.
 */
const char *spreadsheet_whole_number(struct span cell, char separator, uint64_t *number);
