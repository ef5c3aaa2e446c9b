#include "cg/Driver/cg_compiler.h"

int main(int argc, char **argv) { return cg_translate_main(argc, argv); }
