#include "cg/Driver/cg_compiler.h"

int main(int argc, char **argv) { return cg_opt_main(argc, argv); }
