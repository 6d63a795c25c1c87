// The queue by which the warp that loads operands hands its tiles to the others.
//
// Working out a tile takes several divisions, one after another. That warp runs ahead, so the tensor cores do not wait
// for them. The queue has a place for each stage of the ring, and goes round by itself.

constexpr u32 TAKERS = WARPS + (GATHERS ? GATHERERS : SCALED);

// After the last tile, it posts one that does not exist.
class Dealer {
  public:
    DEVICE Dealer(const Arguments& given, const Place& place) : given(given), schedule(given, place) {}

    // It gives no tile until the previous kernel has ended. The first is posted before that, unless indices decide it.
    DEVICE bool next(Tile& tile) {
        if constexpr (RAGGED) follow_previous_kernel(given.pdl);
        tile.exists = schedule.next(tile);
        barrier_wait(at.taken(), at.lap ^ 1);
        if (elected()) shared<Tile>(at.tile()) = tile, barrier_arrive_expecting(at.posted(), 0);
        at.advance();
        if constexpr (!RAGGED) follow_previous_kernel(given.pdl);
        return tile.exists;
    }

  private:
    const Arguments& given;
    Schedule schedule;
    Ring at;
};

class Taker {
  public:
    DEVICE Taker(const Arguments& given, const Place& place) : given(given), place(place) {}

    // Whether there is another tile. This too waits for the previous kernel.
    DEVICE bool await() const {
        barrier_wait(at.posted(), at.lap);
        follow_previous_kernel(given.pdl);
        return tile().exists;
    }

    DEVICE Tile tile() const { return shared<Tile>(at.tile()); }

    DEVICE void advance() {
        __syncwarp();
        barrier_arrive_if(place.lane == 0, in_block(at.taken(), place.rank));
        at.advance();
    }

  private:
    const Arguments& given;
    const Place& place;
    Ring at;
};
