// RUN: cg-opt %s --split-input-file --verify-diagnostics

func.func @read_back(%d: memref<4xf32>, %h: memref<4xf32, #cg.host>) {
  // expected-error @below {{capture region reads a device value back to the host}}
  cg.capture {
    // expected-note @below {{'cg.read_back' does so here; move the read after the region}}
    cg.read_back %d to %h : memref<4xf32> to memref<4xf32, #cg.host>
  }
  return
}

// -----

func.func @every_offender_is_reported(%x: tensor<f32>) {
  // expected-error @below {{reads a device value back}}
  // expected-error @below {{copies pageable host memory}}
  cg.capture {
    // expected-note @below {{'cg.to_host'}}
    %0 = cg.to_host %x : tensor<f32>
    // expected-note @below {{'cg.to_device'}}
    %1 = cg.to_device %0 : tensor<f32>
  }
  return
}

// -----

func.func @scalar_read_back(%x: tensor<f32>) {
  // expected-error @below {{capture region reads a device value back to the host}}
  cg.capture {
    // expected-note @below {{'tensor.extract' does so here}}
    %0 = tensor.extract %x[] : tensor<f32>
  }
  return
}

// -----

func.func @synchronization() {
  // expected-error @below {{capture region synchronizes with the host}}
  cg.capture {
    // expected-note @below {{'cg.synchronize' does so here}}
    cg.synchronize
  }
  return
}

// -----

func.func @allocation() {
  // expected-error @below {{capture region allocates memory}}
  cg.capture {
    // expected-note @below {{'cg.alloc' does so here}}
    %0 = cg.alloc : memref<4xf32>
  }
  return
}

// -----

func.func @upstream_allocation() {
  // expected-error @below {{capture region allocates memory}}
  cg.capture {
    // expected-note @below {{'memref.alloc' does so here}}
    %0 = memref.alloc() : memref<4xf32>
  }
  return
}

// -----

func.func @upload(%d: memref<4xf32>, %h: memref<4xf32, #cg.host>) {
  // expected-error @below {{capture region copies pageable host memory}}
  cg.capture {
    // expected-note @below {{'cg.upload' does so here}}
    cg.upload %h to %d : memref<4xf32, #cg.host> to memref<4xf32>
  }
  return
}

// -----

func.func @pageable_copy(%d: memref<4xf32>, %h: memref<4xf32, #cg.host>) {
  // expected-error @below {{capture region copies pageable host memory}}
  cg.capture {
    // expected-note @below {{'cg.copy' does so here}}
    %0 = cg.copy %h to %d : memref<4xf32, #cg.host> to memref<4xf32>
  }
  return
}

// -----

func.func @never_joined() {
  // expected-error @below {{capture region ends with a stream not joined}}
  cg.capture {
  ^bb0(%main: !cg.stream):
    // expected-note @below {{the stream is forked here}}
    %side = cg.stream.fork %main
  }
  return
}

// -----

func.func @work_after_the_join(%a: memref<4xf32>) {
  // expected-error @below {{capture region ends with a stream not joined}}
  cg.capture {
  ^bb0(%main: !cg.stream):
    // expected-note @below {{the stream is forked here}}
    %side = cg.stream.fork %main
    cg.stream.join %side into %main
    // expected-note @below {{join it after this command}}
    %0 = cg.fill on(%side) 0.0 : f32 into %a : memref<4xf32>
  }
  return
}

// -----

func.func @joined_into_a_stream_that_has_ended() {
  // expected-error @below {{capture region ends with a stream not joined}}
  cg.capture {
  ^bb0(%main: !cg.stream):
    %first = cg.stream.fork %main
    // expected-note @below {{the stream is forked here}}
    %second = cg.stream.fork %main
    cg.stream.join %first into %main
    cg.stream.join %second into %first
  }
  return
}

// -----

func.func @outside_event() {
  %caller = cg.stream.current
  // expected-note @below {{the event is recorded here}}
  %event = cg.event.record %caller
  cg.capture {
  ^bb0(%main: !cg.stream):
    // expected-error @below {{capture region waits for an event from outside it}}
    cg.event.wait %event on %main
  }
  return
}

// -----

func.func @outside_stream(%a: memref<4xf32>) {
  // expected-note @below {{the stream is defined here}}
  %caller = cg.stream.current
  cg.capture {
    // expected-error @below {{capture region uses a stream from outside it}}
    %0 = cg.fill on(%caller) 0.0 : f32 into %a : memref<4xf32>
  }
  return
}
