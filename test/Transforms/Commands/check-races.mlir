// RUN: cg-opt %s --cg-streams-to-dependencies --cg-check-races --split-input-file --verify-diagnostics

func.func @streams_without_an_event(%a: memref<4xi32>, %b: memref<4xi32>) {
  cg.capture {
  ^bb0(%main: !cg.stream):
    %side = cg.stream.fork %main
    // expected-note @below {{the other command is here}}
    %0 = cg.fill on(%side) 0 : i32 into %a : memref<4xi32>
    // expected-error @below {{race: this command reads bytes that an unordered command writes}}
    %1 = cg.copy on(%main) %a to %b : memref<4xi32> to memref<4xi32>
    cg.stream.join %side into %main
  }
  return
}

// -----

func.func @slices_share_one_byte(%out: memref<4xi32>) {
  %pool = cg.pool : memref<64xi8>
  %a = cg.slice %pool[0] : memref<64xi8> -> memref<4xi32>
  %inside = cg.slice %pool[15] : memref<64xi8> -> memref<1xi8>
  %after = cg.slice %pool[16] : memref<64xi8> -> memref<1xi8>
  cg.capture {
    // expected-note @below {{the other command is here}}
    %0 = cg.copy %a to %out : memref<4xi32> to memref<4xi32>
    %1 = cg.fill 0 : i8 into %after : memref<1xi8>
    // expected-error @below {{race: this command writes bytes that an unordered command reads}}
    %2 = cg.fill 0 : i8 into %inside : memref<1xi8>
  }
  return
}

// -----

!pair = memref<4x2xi32, strided<[8, 1]>>
cg.binary @k parameters [104]

// Columns 0-1 and 2-3 interleave without touching. Columns 3-4 touch the second pair.
func.func @columns(%a: memref<4x8xi32>) {
  %first = cg.slice %a[0] : memref<4x8xi32> -> !pair
  %second = cg.slice %a[8] : memref<4x8xi32> -> !pair
  %third = cg.slice %a[12] : memref<4x8xi32> -> !pair
  cg.capture {
    %0 = cg.launch @k grid [1] block [1] (write %first : !pair)
    // expected-note @below {{the other command is here}}
    %1 = cg.launch @k grid [1] block [1] (write %second : !pair)
    // expected-error @below {{race}}
    %2 = cg.launch @k grid [1] block [1] (write %third : !pair)
  }
  return
}

// -----

func.func @overlapping_copy(%a: memref<8xi32>) {
  // expected-note @below {{one argument is defined here}}
  %source = cg.slice %a[0] : memref<8xi32> -> memref<4xi32>
  // expected-note @below {{and the other here}}
  %target = cg.slice %a[4] : memref<8xi32> -> memref<4xi32>
  cg.capture {
    // expected-error @below {{command writes bytes that another of its arguments covers}}
    %0 = cg.copy %source to %target : memref<4xi32> to memref<4xi32>
  }
  return
}

// -----

!t = memref<4xi32>
cg.binary @reads_early parameters [16, 16] early [0]
cg.binary @waits parameters [16, 16] early []

// The last kernel may start while the first still writes %b, although one lies between them.
func.func @early_read_of_a_running_kernel(%a: !t, %b: !t, %c: !t, %d: !t) {
  cg.capture {
    // expected-note @below {{the other command is here}}
    %0 = cg.launch @waits grid [1] block [1] early [] (read %a : !t, write %b : !t)
    %1 = cg.launch after(%0) @reads_early grid [1] block [1] early [0] (read %a : !t, write %c : !t)
    // expected-error @below {{race: this command reads bytes early}}
    %2 = cg.launch after(%1) @reads_early grid [1] block [1] early [0] (read %b : !t, write %d : !t)
  }
  return
}

// A launch that is not early starts only once the first has ended.
func.func @early_read_of_an_ended_kernel(%a: !t, %b: !t, %c: !t, %d: !t) {
  cg.capture {
    %0 = cg.launch @waits grid [1] block [1] early [] (read %a : !t, write %b : !t)
    %1 = cg.launch after(%0) @waits grid [1] block [1] (read %a : !t, write %c : !t)
    %2 = cg.launch after(%1) @reads_early grid [1] block [1] early [0] (read %b : !t, write %d : !t)
  }
  return
}

// Two slices of a pool share the bytes that are read early.
func.func @early_read_of_reused_bytes(%a: !t, %b: !t) {
  %pool = cg.pool : memref<64xi8>
  %old = cg.slice %pool[0] : memref<64xi8> -> !t
  %new = cg.slice %pool[8] : memref<64xi8> -> !t
  cg.capture {
    // expected-note @below {{the other command is here}}
    %0 = cg.launch @waits grid [1] block [1] early [] (read %a : !t, write %old : !t)
    // expected-error @below {{race: this command reads bytes early}}
    %1 = cg.launch after(%0) @reads_early grid [1] block [1] early [0] (read %new : !t, write %b : !t)
  }
  return
}

// -----

cg.binary @never_waits parameters [16]

func.func @early_launch_of_a_plain_kernel(%a: memref<4xi32>) {
  cg.capture {
    // expected-error @below {{is early, but its kernel does not wait}}
    %0 = cg.launch @never_waits grid [1] block [1] early [] (write %a : memref<4xi32>)
  }
  return
}

// -----

cg.binary @k parameters [16] early [0]

func.func @early_write(%a: memref<4xi32>) {
  cg.capture {
    // expected-error @below {{may list as early only arguments that it reads}}
    %0 = cg.launch @k grid [1] block [1] early [0] (write %a : memref<4xi32>)
  }
  return
}

// -----

func.func @a_call_and_a_fill(%a: memref<4xi32>) {
  cg.capture {
    // expected-note @below {{the other command is here}}
    %0 = cg.recorded_call 0 "f"(read %a : memref<4xi32>)
    // expected-error @below {{race}}
    %1 = cg.fill 0 : i32 into %a : memref<4xi32>
  }
  return
}
