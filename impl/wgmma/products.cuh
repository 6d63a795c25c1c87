// The tensor cores' instructions.

// For each width, a lane's sums as an instruction names them, after the two descriptors, and as its operands.
#define NAMES_16 "%2, %3, %4, %5, %6, %7, %8, %9"
#define NAMES_32 NAMES_16 ", %10, %11, %12, %13, %14, %15, %16, %17"
#define NAMES_48 NAMES_32 ", %18, %19, %20, %21, %22, %23, %24, %25"
#define NAMES_64 NAMES_48 ", %26, %27, %28, %29, %30, %31, %32, %33"
#define NAMES_80 NAMES_64 ", %34, %35, %36, %37, %38, %39, %40, %41"
#define NAMES_96 NAMES_80 ", %42, %43, %44, %45, %46, %47, %48, %49"
#define NAMES_112 NAMES_96 ", %50, %51, %52, %53, %54, %55, %56, %57"
#define NAMES_128 NAMES_112 ", %58, %59, %60, %61, %62, %63, %64, %65"
#define NAMES_144 NAMES_128 ", %66, %67, %68, %69, %70, %71, %72, %73"
#define NAMES_160 NAMES_144 ", %74, %75, %76, %77, %78, %79, %80, %81"
#define NAMES_176 NAMES_160 ", %82, %83, %84, %85, %86, %87, %88, %89"
#define NAMES_192 NAMES_176 ", %90, %91, %92, %93, %94, %95, %96, %97"
#define NAMES_208 NAMES_192 ", %98, %99, %100, %101, %102, %103, %104, %105"
#define NAMES_224 NAMES_208 ", %106, %107, %108, %109, %110, %111, %112, %113"
#define NAMES_240 NAMES_224 ", %114, %115, %116, %117, %118, %119, %120, %121"
#define NAMES_256 NAMES_240 ", %122, %123, %124, %125, %126, %127, %128, %129"
#define FOUR(use, i) use(sums[i]), use(sums[i + 1]), use(sums[i + 2]), use(sums[i + 3])
#define EIGHT(use, i) FOUR(use, i), FOUR(use, i + 4)
#define SUMS_16(use) EIGHT(use, 0)
#define SUMS_32(use) SUMS_16(use), EIGHT(use, 8)
#define SUMS_48(use) SUMS_32(use), EIGHT(use, 16)
#define SUMS_64(use) SUMS_48(use), EIGHT(use, 24)
#define SUMS_80(use) SUMS_64(use), EIGHT(use, 32)
#define SUMS_96(use) SUMS_80(use), EIGHT(use, 40)
#define SUMS_112(use) SUMS_96(use), EIGHT(use, 48)
#define SUMS_128(use) SUMS_112(use), EIGHT(use, 56)
#define SUMS_144(use) SUMS_128(use), EIGHT(use, 64)
#define SUMS_160(use) SUMS_144(use), EIGHT(use, 72)
#define SUMS_176(use) SUMS_160(use), EIGHT(use, 80)
#define SUMS_192(use) SUMS_176(use), EIGHT(use, 88)
#define SUMS_208(use) SUMS_192(use), EIGHT(use, 96)
#define SUMS_224(use) SUMS_208(use), EIGHT(use, 104)
#define SUMS_240(use) SUMS_224(use), EIGHT(use, 112)
#define SUMS_256(use) SUMS_240(use), EIGHT(use, 120)
#define JOINED(name, width) name##width
#define OF_WIDTH(name, width) JOINED(name, width)
#define OPERANDS "{" OF_WIDTH(NAMES_, WIDTH) "}, %0, %1"
#define SUMS(use) OF_WIDTH(SUMS_, WIDTH)(use)

#if ITEM_BYTES == 1
#define DEPTH "k32"
#define TURNS ""
#else
#define DEPTH "k16"
#define TURNS ", " TEXT(A_TURNED) ", " TEXT(B_TURNED)
#endif

#define WGMMA(adds) \
    "wgmma.mma_async.sync.aligned.m64n" TEXT(WIDTH) DEPTH ".f32." TEXT(A_TYPE) "." TEXT(B_TYPE) " " OPERANDS \
    ", " #adds ", 1, 1" TURNS ";"

// Starts a warpgroup's product of 64 rows and WIDTH columns, 32 bytes deep. `a` and `b` are matrix descriptors.
DEVICE void multiply(float (&sums)[WIDTH / 2], u64 a, u64 b) { asm volatile(WGMMA(0) : "+l"(a), "+l"(b), SUMS("=f")); }

DEVICE void multiply_add(float (&sums)[WIDTH / 2], u64 a, u64 b) {
    asm volatile(WGMMA(1) : "+l"(a), "+l"(b), SUMS("+f"));
}

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until all but the LAST commits have ended.
template <int LAST>
DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LAST) : "memory");
}

// Keeps the compiler, which does not know that products run on, from moving a use of the sums across this line.
DEVICE void pin(float (&sums)[WIDTH / 2]) { asm volatile("" : SUMS("+f")::"memory"); }
