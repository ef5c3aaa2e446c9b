// Every kind of node, written by hand on three streams:
//   %sums = the row sums of (%x + 1) W, %copy = %x, and %total += %sums.

gpu.module @kernels {
  gpu.func @add(%a: memref<256xf32>, %b: memref<256xf32>) kernel {
    %i = gpu.global_id x
    %0 = memref.load %a[%i] : memref<256xf32>
    %1 = memref.load %b[%i] : memref<256xf32>
    %2 = arith.addf %0, %1 : f32
    memref.store %2, %b[%i] : memref<256xf32>
    gpu.return
  }

  // One block of two warps for each row.
  gpu.func @row_sums(%a: memref<4x64xf32>, %sums: memref<4xf32>, %total: memref<4xf32>)
      workgroup(%upper: memref<32xf32, #gpu.address_space<workgroup>>) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c5 = arith.constant 5 : index
    %c32 = arith.constant 32 : index
    %one = arith.constant 1 : i32
    %width = arith.constant 32 : i32
    %row = gpu.block_id x
    %lane = gpu.thread_id x
    %warp = gpu.thread_id y
    %first = arith.muli %warp, %c32 : index
    %column = arith.addi %first, %lane : index
    %own = memref.load %a[%row, %column] : memref<4x64xf32>
    %is_upper = arith.cmpi eq, %warp, %c1 : index
    scf.if %is_upper {
      memref.store %own, %upper[%lane] : memref<32xf32, #gpu.address_space<workgroup>>
    }
    gpu.barrier
    %other = memref.load %upper[%lane] : memref<32xf32, #gpu.address_space<workgroup>>
    %pair = arith.addf %own, %other : f32
    %sum = scf.for %step = %c0 to %c5 step %c1 iter_args(%partial = %pair) -> f32 {
      %exponent = arith.index_cast %step : index to i32
      %distance = arith.shli %one, %exponent : i32
      %next, %valid = gpu.shuffle down %partial, %distance, %width : f32
      %both = arith.addf %partial, %next : f32
      scf.yield %both : f32
    }
    %is_first = arith.cmpi eq, %column, %c0 : index
    scf.if %is_first {
      memref.store %sum, %sums[%row] : memref<4xf32>
      %old = memref.load %total[%row] : memref<4xf32>
      %new = arith.addf %old, %sum : f32
      memref.store %new, %total[%row] : memref<4xf32>
    }
    gpu.return
  }
}

func.func @main(%x: memref<256xf32>, %w: memref<1x64x64xf32>, %total: memref<4xf32>,
                %sums: memref<4xf32> {cg.output}, %copy: memref<256xf32> {cg.output}) {
  %pool = cg.pool : memref<2048xi8>
  %shifted = cg.slice %pool[0] : memref<2048xi8> -> memref<256xf32>
  %lhs = cg.slice %pool[0] : memref<2048xi8> -> memref<1x4x64xf32>
  %product = cg.slice %pool[1024] : memref<2048xi8> -> memref<1x4x64xf32>
  %rows = cg.slice %pool[1024] : memref<2048xi8> -> memref<4x64xf32>
  cg.capture {
  ^bb0(%main: !cg.stream):
    %left = cg.stream.fork %main
    %right = cg.stream.fork %main
    %0 = cg.copy on(%right) %x to %copy : memref<256xf32> to memref<256xf32>
    %1 = cg.fill on(%left) 1.0 : f32 into %shifted : memref<256xf32>
    %2 = cg.launch on(%left) @kernels::@add grid [2] block [128]
        (read %x : memref<256xf32>, read_write %shifted : memref<256xf32>)
    %ready = cg.event.record %left
    cg.event.wait %ready on %main
    %3 = cg.library on(%main) #cg.matmul<> ins(%lhs, %w : memref<1x4x64xf32>, memref<1x64x64xf32>)
        out(%product : memref<1x4x64xf32>)
    %4 = cg.launch on(%main) @kernels::@row_sums grid [4] block [32, 2]
        (read %rows : memref<4x64xf32>, write %sums : memref<4xf32>,
         read_write %total : memref<4xf32>)
    cg.stream.join %right into %main
  }
  return
}
