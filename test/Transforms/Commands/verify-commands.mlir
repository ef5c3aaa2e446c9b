// RUN: cg-opt %s --cg-verify-commands --split-input-file --verify-diagnostics

!half = memref<8xf32>
!whole = memref<16xf32>
func.func @written_in_pieces(%x: !half, %y: !whole {cg.output}) {
  %pool = cg.pool : memref<64xi8>
  %first = cg.slice %pool[0] : memref<64xi8> -> !half
  %second = cg.slice %pool[32] : memref<64xi8> -> !half
  %both = cg.slice %pool[0] : memref<64xi8> -> !whole
  cg.capture {
    %0 = cg.copy %x to %first : !half to !half
    %1 = cg.fill 0.0 : f32 into %second : !half
    %2 = cg.copy after(%0, %1) %both to %y : !whole to !whole
  }
  return
}

// -----

!half = memref<8xf32>
!whole = memref<16xf32>
func.func @half_written(%x: !half, %y: !whole {cg.output}) {
  %pool = cg.pool : memref<64xi8>
  %first = cg.slice %pool[0] : memref<64xi8> -> !half
  // expected-note @below {{the buffer is defined here}}
  %both = cg.slice %pool[0] : memref<64xi8> -> !whole
  cg.capture {
    %0 = cg.copy %x to %first : !half to !half
    // expected-error @below {{this reads bytes that nothing has written}}
    %1 = cg.copy after(%0) %both to %y : !whole to !whole
  }
  return
}

// -----

// expected-note @below {{the buffer is defined here}}
func.func @output_is_read_first(%x: memref<8xf32>, %y: memref<8xf32> {cg.output}) {
  cg.capture {
    // expected-error @below {{this reads bytes that nothing has written}}
    %0 = cg.copy %y to %x : memref<8xf32> to memref<8xf32>
  }
  return
}

// -----

func.func @no_command(%x: memref<8xf32>, %y: memref<8xf32> {cg.output}) {
  cg.capture {
    // expected-error @below {{unsupported op 'memref.copy' on buffers}}
    // expected-note @below {{use cg.copy}}
    memref.copy %x, %y : memref<8xf32> to memref<8xf32>
  }
  return
}

// -----

// expected-error @below {{nothing writes this output}}
func.func @unwritten_output(%y: memref<4xf32> {cg.output}) {
  return
}
