// The tensor cores' instructions.

#define NAMES_FROM_0 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_FROM_32 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_FROM_64 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_FROM_96 \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define FOUR(use, i) use(sums[i]), use(sums[i + 1]), use(sums[i + 2]), use(sums[i + 3])
#define SIXTEEN(use, i) FOUR(use, i), FOUR(use, i + 4), FOUR(use, i + 8), FOUR(use, i + 12)
#define FROM(use, i) SIXTEEN(use, i), SIXTEEN(use, i + 16)

#if WIDTH == 64
#define OPERANDS "{" NAMES_FROM_0 "}, %32, %33"
#define SUMS(use) FROM(use, 0)
#elif WIDTH == 128
#define OPERANDS "{" NAMES_FROM_0 NAMES_FROM_32 "}, %64, %65"
#define SUMS(use) FROM(use, 0), FROM(use, 32)
#elif WIDTH == 192
#define OPERANDS "{" NAMES_FROM_0 NAMES_FROM_32 NAMES_FROM_64 "}, %96, %97"
#define SUMS(use) FROM(use, 0), FROM(use, 32), FROM(use, 64)
#else
#define OPERANDS "{" NAMES_FROM_0 NAMES_FROM_32 NAMES_FROM_64 NAMES_FROM_96 "}, %128, %129"
#define SUMS(use) FROM(use, 0), FROM(use, 32), FROM(use, 64), FROM(use, 96)
#endif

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
DEVICE void multiply(float (&sums)[WIDTH / 2], u64 a, u64 b) { asm volatile(WGMMA(0) : SUMS("=f") : "l"(a), "l"(b)); }

DEVICE void multiply_add(float (&sums)[WIDTH / 2], u64 a, u64 b) {
    asm volatile(WGMMA(1) : SUMS("+f") : "l"(a), "l"(b));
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
